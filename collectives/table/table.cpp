// The public Table.
#include "collectives/table/batches.hpp"
#include "collectives/table/exported_stream.hpp"

namespace faro {

using namespace table;

const std::shared_ptr<const TableContents>& Table::contents() const {
    if (!contents_) fail(ErrorCode::invalid_argument, "this Table was moved from");
    return contents_;
}

void Table::export_schema(ArrowSchema* out) const {
    export_type(contents()->catalog->schema(), out);
}

void Table::export_stream(ArrowArrayStream* out) const {
    export_batches<TableBatches, ArrowArray>(out, contents());
}

std::uint64_t Table::num_rows() const {
    return contents()->size.rows;
}

std::uint64_t Table::nbytes() const {
    return contents()->size.bytes;
}

}  // namespace faro
