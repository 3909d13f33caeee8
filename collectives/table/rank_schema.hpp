// What one rank tells the others about its streams' schemas.
#pragma once

#include "lib/arrow/stream_types.hpp"

namespace faro::table {

using namespace arrow;

/// The schema that one rank, or several, would give the result.
struct RankSchema {
    [[nodiscard]] static RankSchema get(Reader& reader);
    void put(Writer& writer) const;

    /// Adds higher ranks. `types` has the types of both sides' streams. Throws `mismatch`.
    void add(const RankSchema& other, const StreamTypes& types);

    Type schema;
    /// The caller gave `schema`. Otherwise it was merged from the streams'.
    bool fixed = false;
};

}  // namespace faro::table
