// The CPU's kernels. Their last argument is a number of threads, and callers check their indices.
//
// kernels.cpp is compiled once for each instruction set and fills a table; dispatch.cpp says which
// of the tables this processor can run.
#pragma once

#include <vector>

#include "common/kernels.h"

namespace dagefast::cpu {

// Room for the union of n × k directed edges: n k edges and 2 n k entries at the most.
struct GraphBuffers {
  int32_t* heads;  // (edges) sorted by (head, tail), with head < tail
  int32_t* tails;
  int64_t* indptr;    // (n + 1)
  int32_t* columns;   // (entries)
  int64_t* edge_ids;  // (entries) the edge that each entry stands for
};

struct InstructionSet : KernelTable<int> {
  const char* name;
  // The union of the edges (i, neighbours[i, :]), without self-loops. Returns the number of edges.
  int64_t (*knn_graph)(Matrix<const int64_t> neighbours, GraphBuffers out, int threads);
};

// The instruction sets that are built in and that this processor runs, fastest first.
std::vector<const InstructionSet*> instruction_sets();

}  // namespace dagefast::cpu
