// torch tensors to kernel views, through their Python attributes, so that nothing links libtorch.
//
// Devices, types and shapes are all checked here, and on the CPU indices too, so that no call from
// Python can make a CPU kernel leave its arrays. On a GPU that would wait for the device.
#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <limits>
#include <string>
#include <vector>

#include "common/sparse_batch.h"
#include "common/views.h"

namespace dagefast::bindings {

namespace py = pybind11;
using Object = py::handle;
using List = const py::sequence&;

constexpr int64_t kAny = -1;
// Row and column numbers are int32, and kernels round counts up to whole tiles.
constexpr int64_t kMaxExtent = std::numeric_limits<int32_t>::max() - 1024;

inline void require(bool condition, const char* name, const char* complaint) {
  if (!condition) throw py::value_error(std::string(name) + " " + complaint);
}

// Looked up once, when the module loads, and never released.
struct Torch {
  static Object name(const char* text) { return PyUnicode_InternFromString(text); }
  static Object type(const char* text) {
    return py::getattr(py::module_::import("torch"), text).release();
  }

  Object dtype = name("dtype"), shape = name("shape"), data_ptr = name("data_ptr"),
         get_device = name("get_device"), is_contiguous = name("is_contiguous");
  Object float32 = type("float32"), float64 = type("float64"), int32 = type("int32"),
         int64 = type("int64");
};

inline const Torch& torch() {
  static const Torch names;
  return names;
}

template <class T>
bool holds(Object tensor) {
  const Object floating = sizeof(T) == 4 ? torch().float32 : torch().float64;
  const Object integer = sizeof(T) == 4 ? torch().int32 : torch().int64;
  return py::getattr(tensor, torch().dtype).is(std::is_integral_v<T> ? integer : floating);
}

template <class T>
struct Array {
  T* data;
  std::array<int64_t, 4> shape;
};

// Reads the tensors of one call.
class Tensors {
 public:
  // `device` is torch's number for it: -1 for the CPU.
  explicit Tensors(int device) : device_(device) {}

  // If set, it is given each output's memory and bytes.
  void (*before_writing)(void*, int64_t) = nullptr;

  // An input (const T) that is not contiguous is copied.
  template <class T>
  Array<T> array(Object tensor, const char* name, std::initializer_list<int64_t> shape) {
    require(holds<std::remove_const_t<T>>(tensor), name, "has the wrong type");
    require(call(tensor, torch().get_device).template cast<int>() == device_, name,
            "is on another device");
    if (!call(tensor, torch().is_contiguous).template cast<bool>()) {
      require(std::is_const_v<T>, name, "is not contiguous");
      tensor = copies_.emplace_back(tensor.attr("contiguous")());
    }
    const py::tuple extents = py::getattr(tensor, torch().shape);
    require(extents.size() == shape.size(), name, "has the wrong number of dimensions");
    Array<T> found{
        reinterpret_cast<T*>(call(tensor, torch().data_ptr).template cast<std::uintptr_t>()), {}};
    bool is_empty = false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t wanted = shape.begin()[axis], extent = extents[axis].template cast<int64_t>();
      require(wanted == kAny || extent == wanted, name, "has the wrong shape");
      found.shape[axis] = extent;
      is_empty |= extent == 0;
    }
    require(found.data || is_empty, name, "has no memory");
    return found;
  }

  template <class T>
  T* output(Object tensor, std::initializer_list<int64_t> shape) {
    T* data = array<T>(tensor, "an output", shape).data;
    int64_t bytes = sizeof(T);
    for (const int64_t extent : shape) bytes *= extent;
    if (before_writing) before_writing(data, bytes);
    return data;
  }

  template <class T>
  const T* vector(Object tensor, const char* name, int64_t size) {
    return array<const T>(tensor, name, {size}).data;
  }

  template <class T>
  Matrix<const T> matrix(Object tensor, const char* name, int64_t rows, int64_t cols) {
    const auto [data, shape] = array<const T>(tensor, name, {rows, cols});
    require(shape[0] <= kMaxExtent, name, "has too many rows");
    return {data, shape[0], shape[1]};
  }

  // `cols` of kAny means a square matrix.
  Pattern pattern(Object indptr, Object columns, int64_t cols) {
    const Pattern found = unchecked_pattern(indptr, columns, cols);
    if (device_ >= 0) return found;
    bool ascends = found.indptr[0] == 0 && found.indptr[found.rows] == found.entries;
    for (int64_t i = 0; i < found.rows; ++i) ascends &= found.indptr[i] <= found.indptr[i + 1];
    require(ascends, "indptr", "must ascend from 0 to the number of entries");
    require_below(found.columns, found.entries, cols == kAny ? found.rows : cols, "columns");
    return found;
  }

  // parts: (indptr, columns, values).
  template <class T>
  Csr<T> csr(const py::sequence& parts, int64_t cols = kAny) {
    const Pattern found = pattern(parts[0], parts[1], cols);
    return {found, vector<T>(parts[2], "values", found.entries), cols == kAny ? found.rows : cols};
  }

  // parts: (indptr, columns, values, ids, key, dropout). Checks the batch's rows alone: the whole
  // matrix would cost more than the kernel.
  template <class T>
  SparseBatch<T> batch(const py::sequence& parts, int64_t cols) {
    const Pattern x = unchecked_pattern(parts[0], parts[1], cols);
    const auto [ids, shape] = array<const int64_t>(parts[3], "ids", {kAny});
    require_below(ids, shape[0], x.rows, "ids");
    for (int64_t slot = 0; slot < shape[0] && device_ < 0; ++slot) {
      const int64_t begin = x.indptr[ids[slot]], end = x.indptr[ids[slot] + 1];
      require(0 <= begin && begin <= end && end <= x.entries, "indptr", "must ascend from 0");
      require_below(x.columns + begin, end - begin, cols, "columns");
    }
    return {{x, vector<T>(parts[2], "values", x.entries), cols},
            ids,
            shape[0],
            parts[5].cast<double>(),
            vector<int64_t>(parts[4], "key", 2)};
  }

  Edges edges(Object heads, int64_t head_rows, Object tails, int64_t tail_rows) {
    const auto [first, shape] = array<const int32_t>(heads, "heads", {kAny});
    const Edges found{first, vector<int32_t>(tails, "tails", shape[0]), shape[0]};
    require_below(found.heads, found.count, head_rows, "heads");
    require_below(found.tails, found.count, tail_rows, "tails");
    return found;
  }

  template <class Index>
  void require_below(const Index* indices, int64_t count, int64_t bound, const char* name,
                     int64_t least = 0) const {
    if (device_ >= 0) return;
    using Unsigned = std::make_unsigned_t<Index>;
    Unsigned outside = 0;
    for (int64_t i = 0; i < count; ++i)
      outside |= Unsigned(indices[i]) - Unsigned(least) >= Unsigned(bound - least);
    require(outside == 0, name, "holds an index that is out of range");
  }

 private:
  static py::object call(Object tensor, Object method) {
    PyObject* result = PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  Pattern unchecked_pattern(Object indptr, Object columns, int64_t cols) {
    const auto starts = array<const int64_t>(indptr, "indptr", {kAny});
    const auto places = array<const int32_t>(columns, "columns", {kAny});
    const int64_t rows = starts.shape[0] - 1;
    require(rows >= 0 && rows <= kMaxExtent && cols <= kMaxExtent, "indptr", "has the wrong shape");
    return {starts.data, places.data, rows, places.shape[0]};
  }

  const int device_;
  std::vector<py::object> copies_;
};

}  // namespace dagefast::bindings
