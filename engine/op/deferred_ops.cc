#include "engine/op/deferred_ops.h"

#include <algorithm>
#include <functional>

#include "absl/strings/ascii.h"

namespace shardwise {
namespace {

using VisitWord = absl::FunctionRef<void(size_t)>;

size_t Hash(std::string_view word) { return std::hash<std::string_view>()(word); }

void ForEachWord(std::string_view name, VisitWord visit) {
  const auto is_in_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  for (const auto* at = name.begin(); at != name.end();) {
    const auto* end = std::find_if_not(at, name.end(), is_in_word);
    visit(Hash({at, end}));
    at = std::find_if(end, name.end(), is_in_word);
  }
}

// The "add" of "aten::add.Tensor(...)".
std::string_view BareName(std::string_view schema) {
  schema = schema.substr(0, schema.find_first_of(".("));
  return schema.substr(schema.rfind(':') + 1);
}

void ForEachBareName(const OpDef& def, VisitWord visit) {
  visit(Hash(BareName(def.schema)));
  for (const std::string& form : def.forms) visit(Hash(BareName(form)));
  for (const std::string_view alias : def.aliases) {
    visit(Hash(BareName(alias.substr(alias.find('.') + 1))));
  }
}

}  // namespace

DeferredOps::DeferredOps(OpList defs)
    : defs_(std::move(defs)), is_given_(defs_.size()), horizon_(static_cast<int>(defs_.size())) {
  for (int place = 0; place < defs_.size(); ++place) {
    ForEachBareName(defs_[place], [&](size_t word) { places_.emplace_back(word, place); });
  }
  std::ranges::sort(places_);
}

void DeferredOps::Wake(std::string_view name, Take take) {
  ForEachWord(name, [&](size_t word) { WakeBefore(horizon_, word, take); });
}

void DeferredOps::WakeAll(Take take) {
  for (int place = 0; place < defs_.size(); ++place) WakeOne(place, take);
}

void DeferredOps::WakeBefore(int end, size_t word, Take take) {
  auto entry = std::ranges::lower_bound(places_, std::pair(word, 0));
  for (; entry != places_.end() && *entry < std::pair(word, end); ++entry) {
    WakeOne(entry->second, take);
  }
}

void DeferredOps::WakeOne(int place, Take take) {
  if (is_given_[place]) return;
  is_given_[place] = true;
  ForEachBareName(defs_[place], [&](size_t word) { WakeBefore(place, word, take); });
  const int outer = std::exchange(horizon_, place);
  take(place, std::move(defs_[place]));
  horizon_ = outer;
}

}  // namespace shardwise
