// Builds a document's nodes from the events of nlohmann's parser.
#include <algorithm>
#include <cstddef>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>

#include "absl/container/inlined_vector.h"
#include "engine/base/text.h"
#include "engine/json/document.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

// The parser's events carry no position, so its iterator reports how far it has read.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *at; }
  Cursor& operator++() {
    *last_read = at++;
    return *this;
  }
  bool operator==(const Cursor& other) const { return at == other.at; }

  const char* at;
  const char** last_read;
};

// The cause in one of the parser's messages, without its own idea of the place.
std::string Cause(std::string_view message, std::string_view token) {
  if (token.ends_with('\'')) return "strings and keys take double quotes";
  const size_t dash = message.find(" - ");
  std::string cause(message.substr(dash != message.npos ? dash + 3 : message.find("] ") + 2));
  const std::string quoted = absl::StrCat("'", token, "'");
  if (const size_t at = cause.find(quoted); at != cause.npos) {
    cause.replace(at, quoted.size(), Quoted(token));
  }
  return cause;
}

}  // namespace

// The parser calls the methods by these names.
class TreeBuilder {
 public:
  explicit TreeBuilder(JsonDocument& document)
      : document_(document), nodes_(document.nodes_), last_read_(document.text_.data()) {}

  absl::Status Build() {
    const std::string& text = document_.text_;
    // No string is longer than its source, so the views of them stay good.
    document_.strings_.clear();
    document_.strings_.reserve(text.size());
    if (!nlohmann::json::sax_parse(Cursor{text.data(), &last_read_},
                                   Cursor{text.data() + text.size(), &last_read_}, this)) {
      nodes_.clear();
      return AtLine(document_.source_, document_.LineAt(offset()), error_);
    }
    if (repeated_ == 0) return absl::OkStatus();
    const Json repeated(&document_, &nodes_[repeated_]);
    return repeated.Error("the key ", Quoted(repeated.key()), " is given twice");
  }

  bool null() { return Add({}); }
  bool boolean(bool flag) { return Add({.kind = Kind::kBool, .integer = flag}); }
  bool number_integer(int64_t integer) { return Add({.kind = Kind::kInteger, .integer = integer}); }
  bool number_unsigned(uint64_t integer) {
    if (integer <= std::numeric_limits<int64_t>::max()) return number_integer(integer);
    return number_float(static_cast<double>(integer), absl::StrCat(integer));
  }
  bool number_float(double number, const std::string& text) {
    const bool is_integer = text.find_first_not_of("-0123456789") == text.npos;
    const Kind kind = is_integer ? Kind::kHugeInteger : Kind::kFloat;
    return Add({.kind = kind, .text = Keep(text), .number = number});
  }
  bool string(const std::string& text) { return Add({.kind = Kind::kString, .text = Keep(text)}); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool key(const std::string& text) {
    key_ = Keep(text);
    return true;
  }
  bool start_array(size_t /*size*/) { return Open(Kind::kList); }
  bool start_object(size_t /*size*/) { return Open(Kind::kObject); }
  bool end_array() {
    nodes_[open_.back()].extent = nodes_.size() - open_.back();
    open_.pop_back();
    return true;
  }
  bool end_object() {
    const Json object(&document_, &nodes_[open_.back()]);
    end_array();
    if (repeated_ == 0) FindRepeatedKey(object);
    return true;
  }
  bool parse_error(size_t /*offset*/, const std::string& token, const std::exception& error) {
    error_ = Invalid("invalid JSON: ", Cause(error.what(), token));
    return false;
  }

 private:
  uint32_t offset() const { return last_read_ - document_.text_.data(); }

  std::string_view Keep(const std::string& text) {
    std::string& strings = document_.strings_;
    strings += text;
    return {strings.data() + strings.size() - text.size(), text.size()};
  }

  bool Add(const Json::Node& node) {
    if (nodes_.size() == kMaxJsonValues) [[unlikely]] {
      error_ = Invalid("the description is past the limit of ", kMaxJsonValues, " values");
      return false;
    }
    if (!open_.empty()) ++nodes_[open_.back()].size;
    Json::Node& added = nodes_.emplace_back(node);
    added.offset = offset();
    added.key = std::exchange(key_, {});
    return true;
  }

  bool Open(Kind kind) {
    if (!Add({.kind = kind})) return false;
    open_.push_back(nodes_.size() - 1);
    return true;
  }

  void FindRepeatedKey(Json object) {
    absl::InlinedVector<const Json::Node*, 16> members;
    for (const Json member : object) members.push_back(&member.node());
    // Lengths come first because they mostly differ, and are quick to compare.
    std::ranges::sort(members, {}, [](const Json::Node* member) {
      return std::tuple(member->key.size(), member->key, member);
    });
    const auto* first = std::ranges::adjacent_find(members, {}, &Json::Node::key);
    if (first != members.end()) repeated_ = first[1] - nodes_.data();
  }

  JsonDocument& document_;
  std::vector<Json::Node>& nodes_;
  const char* last_read_;
  absl::InlinedVector<uint32_t, 8> open_;
  std::string_view key_;
  size_t repeated_ = 0;
  absl::Status error_;
};

absl::Status JsonDocument::Parse() { return TreeBuilder(*this).Build(); }

}  // namespace shardwise
