#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "daemon/model/gguf.hpp"
#include "daemon/store/mapped_file.hpp"

namespace powerinfer {

// Which row of the source becomes this row of the result. A vector's rows are its single values.
using RowOrder = std::function<std::uint64_t(std::uint64_t row)>;
// Writes the bytes of one row. Several threads call it at once.
using RowMaker = std::function<void(std::uint64_t row, std::span<std::byte> bytes)>;

// A tensor to be written. Its name and shape are the result's; its type and data are the source's.
struct SourceTensor : Tensor {
  RowOrder row_order;       // empty if the order stays
  bool transposed = false;  // never with a row order
  RowMaker make_row;        // in place of `data` and the two above, for rows that the source has in pieces
};

// A model that has been opened and checked, but whose weights have not been read.
struct SourceModel {
  Metadata metadata;
  std::vector<SourceTensor> tensors;
  bool sparse = false;
  bool prepared = false;
  std::vector<std::string> other_programs_warnings;  // of how they would run it, as an ordinary GGUF file
  // The tensors point into these.
  std::deque<MappedFile> files;
  std::list<std::vector<float>> derived;
  std::vector<std::unique_ptr<std::byte[]>> inflated;

  // Throws if a file has changed. Also unmaps the pages read so far, which would otherwise count as our memory.
  void check_and_release_pages() const;
};

// parse_gguf(), with the file's name in its errors.
Gguf parse_named_gguf(const MappedFile& file, std::string_view name);

// Joins the parts of a split file.
SourceModel open_gguf_source(const InputPath& path);

}  // namespace powerinfer
