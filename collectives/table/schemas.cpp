#include "collectives/table/schemas.hpp"

namespace faro::table {

void SchemaExchange::fix(const Type& schema) {
    add(schema);
}

void SchemaExchange::add(const Type& schema) {
    const std::lock_guard lock(mutex_);
    if (schema_.is_blank() && producer_.ranks() > 1) {
        Writer writer;
        put_type(writer, schema);
        producer_.send_preview(writer.bytes());
    }
    schema_ = merge(schema_, schema);
}

void SchemaExchange::poll() {
    producer_.poll([this](int source, ByteView preview) {
        Reader reader(preview);
        const auto theirs = get_type(reader);
        const std::lock_guard lock(mutex_);
        std::ignore = source < producer_.rank() ? merge(theirs, schema_) : merge(schema_, theirs);
    });
}

void SchemaExchange::broadcast() {
    if (schema_.is_blank()) return;
    Writer record;
    put_type(record.put(MetadataHeader{}), schema_);
    producer_.broadcast_metadata(padded_blob(record));
}

}  // namespace faro::table
