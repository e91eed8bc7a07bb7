// out = left right. Unlike a BLAS library's, its bits do not depend on the number of threads, nor a
// row's on the rows beside it, so a fit can give it all cores.
#pragma once

#include <algorithm>

#include "common/learners.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"
#include "cpu/small_product.h"

namespace dagefast::cpu::DAGEFAST_ISA {

template <class T>
void dense_product(DenseProduct<T> product, int threads) {
  constexpr int64_t kCols = kProductCols<T>, kRows = 8 * kProductRows;
  constexpr int64_t kSpan = 192;  // of the depth: so much of a panel stays in the L1 cache
  const Matrix<const T> right = product.right;
  const int64_t depth = right.rows, panels = ceil_div(right.cols, kCols), width = panels * kCols;
  threads = threads_for(product.rows * depth * width / 16, threads);

  const Buffer<T> packed(depth * width);  // (panels, depth, kCols)
  parallel_chunks(depth, 256, threads, Schedule::kStatic, [&](int64_t begin, int64_t end) {
    for (int64_t j = begin; j < end; ++j) {
      for (int64_t col = 0; col < width; col += kLanes<T>) {
        const Vec<T> part =
            col < right.cols ? load_some(right.row(j) + col, right.cols - col) : Vec<T>{};
        store(&packed[(col / kCols * depth + j) * kCols + col % kCols], part);
      }
    }
  });
  const int64_t row_stride = product.is_transposed ? 1 : depth;
  const int64_t depth_stride = product.is_transposed ? product.rows : 1;
  parallel_chunks(product.rows, kRows, threads, Schedule::kDynamic,
                  [&](int64_t begin, int64_t end) {
                    const Buffer<T> sums((end - begin) * width, 0);
                    for (int64_t first = 0; first < depth; first += kSpan) {
                      for (int64_t panel = 0; panel < panels; ++panel) {
                        SmallProduct<T>{product.left + begin * row_stride + first * depth_stride,
                                        row_stride,
                                        depth_stride,
                                        &packed[(panel * depth + first) * kCols],
                                        kCols,
                                        &sums[panel * kCols],
                                        width,
                                        end - begin,
                                        std::min(kSpan, depth - first),
                                        kCols,
                                        true}
                            .run();
                      }
                    }
                    for (int64_t i = begin; i < end; ++i) {
                      std::memcpy(product.out + i * right.cols, &sums[(i - begin) * width],
                                  right.cols * sizeof(T));
                    }
                  });
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
