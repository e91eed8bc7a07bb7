// Preconditioned conjugate gradients for (I - mu P) F = source, the power method's fixed point.
//
// The preconditioner is symmetric over-relaxation, in the form that makes it free (Eisenstat,
// 1981). With omega mu P = L + U + C as in split_graph.h, and A = omega (I - mu P), the method runs
// on (I - L)^-1 A (I - U)^-1. That matrix times a direction d is t + w, where
//     t = (I - U)^-1 d    and    w = (I - L)^-1 (d - (2 - omega) t - C t),
// so a backward and a forward sweep together read each entry once, as a plain product would.
//
// The columns of a strip share the sweeps, but have their own step sizes and stop on their own.
// Success is judged on the true residual, from which the recurrence's drifts.
#pragma once

#include <cmath>
#include <limits>

#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/split_graph.h"

namespace dagefast::cpu::DAGEFAST_ISA {

// The factor omega. As mu nears 1, smooth errors dominate, and a larger factor removes them sooner.
inline double relaxation(double mu) { return 1 + 0.25 * mu * mu; }

template <class T, int N>
class StripSolver {
  using Row = StripRow<T, N>;
  using Block = typename SplitGraph<T>::Block;
  static constexpr int kWidth = Row::kWidth;

 public:
  StripSolver(const SplitGraph<T>& graph, const LinearSystem<T>& system, Strip strip, int threads)
      : graph_(graph),
        system_(system),
        strip_(strip),
        n_(graph.rows()),
        threads_(threads_for(graph.entries() * kWidth, threads)),
        omega_(T(relaxation(system.mu))),
        memory_(5 * n_),
        partial_sums_(graph.width()) {}

  // Writes the strip's columns of `out`, and returns their largest relative residual. If the system
  // has no place for that, the recurrence is trusted, and the result is 0.
  double solve(T* out) {
    choose_scales();
    const Row source_norms = load_start();
    // The recurrence's residual is (I - L)^-1 times the true one, and about as long.
    Row goals = source_norms * T(0.64 * system_.tolerance * system_.tolerance);
    double error = std::numeric_limits<double>::infinity();
    for (bool first = true;; first = false) {
      const Row norms = first && !system_.start ? source_norms : recompute_residual();
      const double previous = error;
      error = 0;
      for (int c = 0; c < kWidth; ++c) {
        if (source_norms.at(c) == 0) continue;
        const double relative = std::sqrt(double(norms.at(c)) / source_norms.at(c));
        if (relative > error || relative != relative) error = relative;
      }
      // A restart that fails to halve the residual has met the limit of T's precision.
      if (error <= system_.tolerance || !(error < previous / 2)) break;
      descend(goals);
      goals = goals * T(1.0 / 16);
      if (!system_.residual) {
        error = 0;
        break;
      }
    }
    const Row factors = Row::of([&](int v) { return omega_ / scales_.part[v]; });
    sweep<1>([&](const Block&, int64_t i, Sums&) {
      T* row = out + graph_.original(i) * system_.source.cols;
      (solution()[i] * factors).write(row + strip_.first, strip_.count);
    });
    return error;
  }

 private:
  struct Sums {
    Row first, second;

    DAGEFAST_INLINE void add(const Sums& other) {
      first += other.first;
      second += other.second;
    }
  };

  // Of A x = source, so F is omega times this.
  Row* solution() const { return memory_.data(); }
  Row* residual() const { return memory_.data() + n_; }
  Row* direction() const { return memory_.data() + 2 * n_; }
  Row* forward() const { return memory_.data() + 3 * n_; }   // w, and t follows it for (L, -C)
  Row* backward() const { return memory_.data() + 4 * n_; }  // t

  // Calls body(block, i, sums) for each block's rows, upwards or downwards. Returns the totals of
  // what it adds to the sums.
  template <int kStep, class Body>
  Sums sweep(const Body& body) const {
    Sums total;
    const int64_t stages = graph_.stages(), width = graph_.width();
    for (int64_t s = 0; s < stages; ++s) {
      const int64_t first = (kStep > 0 ? s : stages - 1 - s) * width;
      parallel_for(width, threads_, Schedule::kStatic, [&](int64_t at) {
        partial_sums_[at] = sweep_block<kStep>(graph_.block(first + at), body);
      });
      for (int64_t at = 0; at < width; ++at) total.add(partial_sums_[at]);
    }
    return total;
  }

  // The arguments are copies, which no store can alias, so that they stay in registers.
  template <int kStep, class Body>
  DAGEFAST_INLINE static Sums sweep_block(const Block block, const Body body) {
    const FlushSubnormals flush;
    Sums total;
    int64_t i = kStep > 0 ? block.begin : block.end - 1;
    for (int64_t left = block.end - block.begin; left > 0; left -= kChunkRows) {
      Sums sums;
      const int64_t end = i + kStep * (left < kChunkRows ? left : kChunkRows);
      for (; i != end; i += kStep) body(block, i, sums);
      total.add(sums);
    }
    return total;
  }

  // Powers of two that bring each column of the source near 1, so that squares stay in range.
  void choose_scales() {
    Row largest;
    for (int64_t i = 0; i < n_; ++i) {
      const Row row = Row::read(system_.source.row(i) + strip_.first, strip_.count);
      largest = Row::of([&](int v) {
        const Vec<T> size = row.part[v] < 0 ? -row.part[v] : row.part[v];
        return size > largest.part[v] ? size : largest.part[v];
      });
    }
    constexpr int kReach = std::numeric_limits<T>::max_exponent - 2;
    for (int c = 0; c < kWidth; ++c) {
      const int exponent = largest.at(c) > 0 ? std::ilogb(double(largest.at(c))) : 0;
      scales_.set(c, static_cast<T>(std::ldexp(1.0, -std::clamp(exponent, -kReach, kReach))));
      input_scales_.set(c, largest.at(c) > 0 ? scales_.at(c) : 0);
    }
  }

  DAGEFAST_INLINE Row scaled_row(const T* matrix, int64_t i) const {
    const auto row = [&](int64_t at) {
      return matrix + graph_.original(at) * system_.source.cols + strip_.first;
    };
    __builtin_prefetch(row(std::min(i + 2 * kRowsAhead, n_ - 1)));
    return Row::read(row(i), strip_.count) * input_scales_;
  }

  // Sets the solution to the start and the direction to the source. Returns its squared norms.
  Row load_start() {
    const Sums totals = sweep<1>([&](const Block&, int64_t i, Sums& sums) {
      solution()[i] = system_.start ? scaled_row(system_.start, i) * (1 / omega_) : Row();
      const Row source = scaled_row(system_.source.data, i);
      direction()[i] = source;
      sums.first += source * source;
    });
    return totals.first;
  }

  // Sets the direction to the true residual. Returns its squared norms.
  Row recompute_residual() {
    Row *const x = solution(), *const w = forward(), *const t = backward();
    sweep<1>([=](const Block&, int64_t i, Sums&) {
      w[i] = x[i];
      t[i] = x[i] * -1;
    });
    const Sums totals = sweep<1>([&](const Block& block, int64_t i, Sums& sums) {
      const Row upper = block.upper.template add_product<1>(i, w, Row());
      const Row image = w[i] * omega_ - block.lower.template add_product<1>(i, w, upper);
      const Row r = scaled_row(system_.source.data, i) - image;
      direction()[i] = r;
      sums.first += r * r;
    });
    return totals.first;
  }

  // Sets w. Returns direction . image and |image|^2.
  Sums sweep_forward() const {
    Row *const d = direction(), *const w = forward(), *const t = backward();
    return sweep<1>([=, shift = omega_ - 2](const Block& block, int64_t i, Sums& sums) {
      const Row sum = block.lower.template add_product<1>(i, w, d[i] + t[i] * shift);
      w[i] = sum;
      const Row image = t[i] + sum;
      sums.first += d[i] * image;
      sums.second += image * image;
    });
  }

  // Takes the step, and sets the next direction and its t. Returns the residual's squared norms.
  Row sweep_backward(const Row& steps, const Row& momenta) const {
    Row *const x = solution(), *const r = residual(), *const d = direction();
    Row *const w = forward(), *const t = backward();
    const Sums totals = sweep<-1>([=](const Block& block, int64_t i, Sums& sums) {
      const Row along = t[i], rest = r[i] - steps * (along + w[i]), next = rest + momenta * d[i];
      x[i] += steps * along;
      r[i] = rest;
      d[i] = next;
      sums.first += rest * rest;
      t[i] = block.upper.template add_product<-1>(i, t, next);
    });
    return totals.first;
  }

  // Starts with the true residual as the direction, and iterates until the recurrence's squared
  // residual norms are down to `goals`.
  void descend(const Row& goals) {
    Row *const x = solution(), *const r = residual(), *const t = backward();
    // With t = 0, a forward sweep applies (I - L)^-1, and a step of -1 makes that the residual.
    sweep<1>([=](const Block&, int64_t i, Sums&) {
      r[i] = Row();
      t[i] = Row();
    });
    sweep_forward();
    Row steps = Row::of([](int) { return splat(T(-1)); }), momenta;
    // Twice the steps in which the textbook bound reaches T's precision, and never endless.
    const double condition = (1 + system_.mu) / (1 - system_.mu);
    const double patience = std::min(std::sqrt(condition) * std::numeric_limits<T>::digits, 1e6);
    bool any_open = true;
    for (int64_t iteration = 0; any_open && iteration < patience; ++iteration) {
      const Row norms = sweep_backward(steps, momenta);
      const Sums image = sweep_forward();
      // The next norm is step^2 |image|^2 - norm. Knowing it now saves a pass over the rows.
      steps = Row();  // for a column that is done
      momenta = Row();
      any_open = false;
      for (int c = 0; c < kWidth; ++c) {
        const T curvature = image.first.at(c);
        if (!(norms.at(c) > goals.at(c) && curvature > 0)) continue;
        steps.set(c, norms.at(c) / curvature);
        momenta.set(c, std::max(steps.at(c) * image.second.at(c) / curvature - 1, T(0)));
        // A momentum within rounding of zero says nothing of the next norm.
        constexpr T kRounding = 16 * std::numeric_limits<T>::epsilon();
        any_open |= (momenta.at(c) + kRounding) * norms.at(c) > goals.at(c);
      }
    }
    sweep<1>([=](const Block&, int64_t i, Sums&) { x[i] += steps * t[i]; });
  }

  const SplitGraph<T>& graph_;
  const LinearSystem<T> system_;
  const Strip strip_;
  const int64_t n_;
  const int threads_;
  const T omega_;
  const Buffer<Row> memory_;
  const Buffer<Sums> partial_sums_;
  Row scales_;
  Row input_scales_;  // 0 for a column without a source, which is zero whatever its start
};

// Solves any number of systems with one matrix.
template <class T>
class FixedPointSolver {
 public:
  FixedPointSolver(const Csr<T>& p, double mu, int threads)
      : graph_(p, relaxation(mu) * mu, int64_t(8 / std::sqrt(1 - mu)), threads),
        threads_(threads) {}

  // The system's mu is that of the constructor.
  void solve(const LinearSystem<T>& system, T* out) const {
    const Strips<T> strips(system.source.cols);
    const Buffer<double> errors(strips.count);
    // The threads share a strip's blocks. If there is only one, they share the strips.
    const int64_t work = graph_.entries() * system.source.cols;
    const int outer = graph_.width() > 1 ? 1 : threads_for(8 * work, threads_);
    parallel_for(strips.count, outer, Schedule::kDynamic, [&](int64_t s) {
      strips.visit(s, [&](Strip strip, auto vectors) {
        StripSolver<T, decltype(vectors)::value> solver(graph_, system, strip, threads_);
        errors[s] = solver.solve(out);
      });
    });
    double worst = 0;
    for (int64_t s = 0; s < strips.count; ++s) {
      if (errors[s] > worst || errors[s] != errors[s]) worst = errors[s];
    }
    if (system.residual) *system.residual = worst;
  }

 private:
  const SplitGraph<T> graph_;
  const int threads_;
};

template <class T>
void fixed_point(Csr<T> p, LinearSystem<T> system, T* out, int threads) {
  FixedPointSolver<T>(p, system.mu, threads).solve(system, out);
}

}  // namespace dagefast::cpu::DAGEFAST_ISA
