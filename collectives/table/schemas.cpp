#include "collectives/table/schemas.hpp"

#include "lib/arrow/pandas.hpp"

namespace faro::table {

void SchemaExchange::fix(const Type& schema) {
    all_ = {schema, /*fixed=*/true};
    // A frame's index becomes the same columns here as in its stream.
    std::ignore = import_pandas(all_.schema, [](std::uint64_t) { return true; });
    early_ = all_;
    send_preview();
}

std::size_t SchemaExchange::begin_rows(const Type& schema) {
    const std::lock_guard lock(mutex_);
    const auto known = types_.types().size();
    const auto number = types_.add(schema);
    if (number < known || early_.fixed) return number;
    early_.schema = types_.merge(early_.schema, types_.types()[number]);
    if (number == 0) send_preview();
    check_preview();
    return number;
}

void SchemaExchange::add(const Type& schema) {
    const std::lock_guard lock(mutex_);
    if (schema.may_have_rows) types_.add(schema);
    if (!all_.fixed) all_.schema = types_.merge(all_.schema, schema);
}

void SchemaExchange::send_preview() const {
    if (producer_.ranks() == 1) return;
    Writer writer;
    early_.put(writer);
    producer_.send_preview(writer.bytes());
}

void SchemaExchange::poll() {
    producer_.poll([this](int, ByteView preview) {
        Reader reader(preview);
        const std::lock_guard lock(mutex_);
        preview_ = RankSchema::get(reader);
        check_preview();
    });
}

void SchemaExchange::check_preview() {
    if (!preview_ || (!early_.fixed && !early_.schema.may_have_rows)) return;
    auto theirs = *std::exchange(preview_, std::nullopt);
    auto ours = early_;
    if (theirs.schema.origin > producer_.rank()) std::swap(ours, theirs);
    theirs.add(ours, {});
}

void SchemaExchange::broadcast() {
    if (!all_.fixed && all_.schema.is_blank()) return;
    Writer record;
    all_.put(record.put(MetadataHeader{}));
    record.put<std::uint64_t>(types_.types().size());
    for (const auto& type : types_.types()) put_type(record, type);
    producer_.broadcast_metadata(padded_blob(record));
}

}  // namespace faro::table
