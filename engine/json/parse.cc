// Builds a document's nodes from the events of nlohmann's parser.
#include <algorithm>
#include <charconv>
#include <cstddef>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/match.h"
#include "engine/base/text.h"
#include "engine/json/document.h"
#include "engine/json/lenient_text.h"

namespace shardwise {
namespace {

using Kind = Json::Kind;

// The parser takes several times as long over a character as a copy does. So for a token that is
// plainly a string or an integer it gets the shortest of that kind, and the token is read here.
class Tokens {
 public:
  explicit Tokens(LenientText& text) : text_(text) {}

  std::string_view Next() {
    const std::string_view token = text_.NextToken();
    if (token.size() < 2) return token;
    if (token.front() == '"' && token.back() == '"') {
      const std::string_view inside = token.substr(1, token.size() - 2);
      const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '\\'; };
      if (!std::ranges::all_of(inside, is_plain)) return token;
      string_ = inside;
      return R"("")";
    }
    if (token.front() < '1' || token.front() > '9') return token;
    int64_t integer = 0;
    const auto [end, error] = std::from_chars(token.begin(), token.end(), integer);
    if (end != token.end() || error != std::errc()) return token;
    integer_ = integer;
    return "0";
  }

  // What the parser's last value stands for.
  std::string_view StringFor(const std::string& parsed) {
    return parsed.empty() ? std::exchange(string_, {}) : parsed;
  }
  int64_t IntegerFor(int64_t parsed) { return parsed == 0 ? std::exchange(integer_, 0) : parsed; }

 private:
  LenientText& text_;
  std::string_view string_;
  int64_t integer_ = 0;
};

// The characters of a value's tokens. It asks for the next token only once the parser needs it.
struct Characters {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return rest.front(); }
  Characters& operator++() {
    rest.remove_prefix(1);
    return *this;
  }
  bool operator==(const Characters& /*end*/) const {
    return rest.empty() && (rest = tokens->Next()).empty();
  }

  Tokens* tokens = nullptr;
  mutable std::string_view rest;
};

// One of the parser's messages, without its own idea of the place. `text` is past the token.
std::string Cause(std::string_view message, LenientText& text) {
  const std::string token(text.Since(text.token().at));
  if (token.starts_with('\'')) return "strings and keys take double quotes";
  if (token.starts_with('(') || text.Peek() == '(')
    return "what Python prints goes in double quotes";
  if (absl::StrContains(message, "U+000A (LF)") || absl::StrContains(message, "U+000D (CR)")) {
    return "a string is never closed";
  }
  const size_t dash = message.find(" - ");
  message.remove_prefix(dash != message.npos ? dash + 3 : message.find("] ") + 2);
  const size_t quote = std::min(message.find("; last read: '"), message.find(" parsing '"));
  if (quote == message.npos) return std::string(message);
  return absl::StrCat(message.substr(0, quote), ": ", Quoted(token));
}

}  // namespace

// The parser calls the methods by these names.
class TreeBuilder {
 public:
  TreeBuilder(JsonDocument& document, LenientText& text, const JsonTables* tables)
      : document_(document), nodes_(document.nodes_), text_(text), tokens_(text), tables_(tables) {}

  absl::Status Build() {
    document_.strings_.release();
    text_.BeginValue();
    if (!nlohmann::json::sax_parse(Characters{&tokens_}, Characters{}, this)) {
      nodes_.clear();
      return error_;
    }
    if (repeated_ == 0) return absl::OkStatus();
    const Json repeated(&document_, &nodes_[repeated_]);
    return repeated.Error("the key ", Quoted(repeated.key()), " is given twice");
  }

  bool null() { return Add({}); }
  bool boolean(bool flag) { return Add({.kind = Kind::kBool, .integer = flag}); }
  bool number_integer(int64_t integer) {
    return Add({.kind = Kind::kInteger, .integer = tokens_.IntegerFor(integer)});
  }
  bool number_unsigned(uint64_t integer) {
    if (integer <= std::numeric_limits<int64_t>::max()) return number_integer(integer);
    return number_float(static_cast<double>(integer), absl::StrCat(integer));
  }
  bool number_float(double number, const std::string& text) {
    const bool is_integer = text.find_first_not_of("-0123456789") == text.npos;
    const Kind kind = is_integer ? Kind::kHugeInteger : Kind::kFloat;
    return Add({.kind = kind, .text = Keep(text), .number = number});
  }
  bool string(const std::string& text) {
    return Add({.kind = Kind::kString, .text = Keep(tokens_.StringFor(text))});
  }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool key(const std::string& text) {
    key_ = Keep(tokens_.StringFor(text));
    return true;
  }
  bool start_array(size_t /*size*/) {
    const bool may_be_table = tables_ != nullptr && open_.size() == tables_->depth;
    if (!Open(Kind::kList)) return false;
    if (may_be_table) TakeTable();
    return true;
  }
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
  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const std::exception& error) {
    const size_t column = text_.token().at - text_.token().line_start + 1;
    return Fail(Invalid("invalid JSON: ", Cause(error.what(), text_), " (column ", column, ")"));
  }

 private:
  bool Fail(const absl::Status& error) {
    error_ = AtLine(document_.source_, text_.token().line, error);
    return false;
  }

  std::string_view Keep(std::string_view text) {
    auto* const kept = static_cast<char*>(document_.strings_.allocate(text.size(), 1));
    return {kept, text.copy(kept, text.size())};
  }

  bool Add(const Json::Node& node) {
    if (nodes_.size() == max_nodes_) [[unlikely]] {
      return Fail(Invalid("the description is past the limit of ", kMaxJsonValues, " values"));
    }
    if (!open_.empty()) ++nodes_[open_.back()].size;
    Json::Node& added = nodes_.emplace_back(node);
    added.line = text_.token().line - document_.line_;
    added.key = std::exchange(key_, {});
    return true;
  }

  bool Open(Kind kind) {
    if (open_.size() == kMaxJsonDepth) {
      return Fail(Invalid("values nest deeper than the limit of ", kMaxJsonDepth));
    }
    if (!Add({.kind = kind})) return false;
    open_.push_back(nodes_.size() - 1);
    return true;
  }

  // The parser takes several times as long over an integer as from_chars. It still gets any list
  // that holds something else.
  void TakeTable() {
    text_.Release();
    const std::string_view entries = text_.PeekBefore(']');
    table_.clear();
    const char* const end = entries.end();
    const auto skip_spaces = [end](const char* at) {
      while (at != end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) ++at;
      return at;
    };
    for (const char* at = skip_spaces(entries.begin()); at != end; at = skip_spaces(at)) {
      const auto [after, error] = std::from_chars(at, end, table_.emplace_back());
      at = skip_spaces(after);
      if (error != std::errc() || (at != end && *at != ',')) return;
      if (at != end) ++at;
    }
    text_.Skip(entries);
    nodes_.back().integer = tables_->store(table_);
    ++max_nodes_;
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
  LenientText& text_;
  Tokens tokens_;
  absl::InlinedVector<uint32_t, 8> open_;
  std::string_view key_;
  size_t repeated_ = 0;
  absl::Status error_;

  const JsonTables* tables_;
  std::vector<int64_t> table_;
  size_t max_nodes_ = kMaxJsonValues;
};

absl::Status JsonDocument::Parse(LenientText& text, const JsonTables* tables) {
  return TreeBuilder(*this, text, tables).Build();
}

}  // namespace shardwise
