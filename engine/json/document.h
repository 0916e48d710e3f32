// A parsed JSON value whose every part knows where it stands, so that errors can point at it.
#ifndef SHARDWISE_ENGINE_JSON_DOCUMENT_H_
#define SHARDWISE_ENGINE_JSON_DOCUMENT_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/base/status.h"

namespace shardwise {

// The limits of one description or graph. A file may hold any number of them.
inline constexpr size_t kMaxJsonBytes = size_t{64} << 20;
inline constexpr size_t kMaxJsonValues = size_t{1} << 22;
inline constexpr size_t kMaxJsonDepth = 64;

// `status` with "source:line: " before its message, unless the source has no name.
absl::Status AtLine(std::string_view source, int64_t line, const absl::Status& status);

class JsonDocument;
class LenientText;

// A view of one value, good until its document changes. The default stands for a key that is
// absent.
class Json {
 public:
  enum class Kind : uint8_t {
    kNull,
    kBool,
    kInteger,
    kHugeInteger,  // It does not fit 64 bits.
    kFloat,
    kString,
    kList,
    kObject,
  };

  // A document's nodes are in the order of its text, each followed by those that it contains.
  struct Node {
    Kind kind = Kind::kNull;
    uint32_t size = 0;    // Entries or members.
    uint32_t extent = 1;  // Nodes, itself included.
    uint32_t line = 0;    // From the document's first.
    std::string_view key;
    std::string_view text;  // Of a string, or of a number that is no kInteger.
    int64_t integer = 0;    // Also of a bool.
    double number = 0;
  };

  Json() = default;
  Json(const JsonDocument* document, const Node* node) : document_(document), node_(node) {}

  bool exists() const { return node_ != nullptr; }
  // Neither absent nor null.
  bool is_given() const { return exists() && !is(Kind::kNull); }
  bool is(Kind kind) const { return exists() && node_->kind == kind; }
  const Node& node() const { return *node_; }

  // `for (const Json entry : json)` visits a list's entries or an object's members.
  int size() const { return exists() ? static_cast<int>(node_->size) : 0; }
  Json begin() const { return exists() ? Json(document_, node_ + 1) : Json(); }
  Json end() const { return exists() ? Json(document_, node_ + node_->extent) : Json(); }
  Json operator*() const { return *this; }
  void operator++() { node_ += node_->extent; }
  friend bool operator==(Json, Json) = default;

  std::string_view key() const { return node_->key; }
  // These two give an absent value where there is no such member or entry.
  Json Find(std::string_view key) const;
  Json At(int index) const;

  // The members of an object in the order of `keys`. Any other key is an error.
  template <size_t N>
  absl::StatusOr<std::array<Json, N>> Members(const std::array<std::string_view, N>& keys) const {
    std::array<Json, N> members;
    RETURN_IF_ERROR(Match(keys, members.data()));
    return members;
  }

  // ---- The rest is for a value that exists.

  absl::StatusOr<bool> Bool() const;
  // Takes 8.0 too.
  absl::StatusOr<int64_t> Int() const;
  // Takes "inf", "-inf" and "nan" too.
  absl::StatusOr<double> Float() const;
  absl::StatusOr<std::string_view> String() const;
  // The index of the string among `words`, in any letter case.
  absl::StatusOr<int> OneOf(absl::Span<const std::string_view> words) const;

  // `status` with this value's file, line and path before its message. An OK status stays OK.
  absl::Status Locate(const absl::Status& status) const;
  template <typename T>
  absl::StatusOr<T> Locate(absl::StatusOr<T> result) const {
    if (!result.ok()) return Locate(result.status());
    return result;
  }
  template <typename... Parts>
  absl::Status Error(const Parts&... parts) const {
    return Locate(Invalid(parts...));
  }
  // "expected WHAT, found a list".
  absl::Status Expected(std::string_view what) const;
  // The error of an object that lacks `key`.
  absl::Status Missing(std::string_view key) const;

 private:
  absl::Status Match(absl::Span<const std::string_view> keys, Json* members) const;
  std::string Path() const;

  const JsonDocument* document_ = nullptr;
  const Node* node_ = nullptr;
};

// For a value that is mostly tables of integers, too many to hold as nodes. Each list of plain
// integers within `depth` brackets goes to `store`, and stays in the document as an empty list,
// with what that returned as its `integer`. Tables are each held to kMaxJsonBytes, and count as no
// values.
struct JsonTables {
  size_t depth;
  absl::FunctionRef<int64_t(absl::Span<const int64_t>)> store;
};

// JsonReader fills it. Using one again reuses its memory.
class JsonDocument {
 public:
  JsonDocument() = default;
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  // Why the text is refused, if it is.
  const absl::Status& status() const { return status_; }
  // Absent after an error, unless that is a repeated key.
  Json root() const { return nodes_.empty() ? Json() : Json(this, nodes_.data()); }

  // The file's name, and the line on which the value begins.
  const std::string& source() const { return source_; }
  int64_t line() const { return line_; }

 private:
  friend class Json;
  friend class JsonReader;
  friend class TreeBuilder;

  // Builds the nodes from the value that comes next.
  absl::Status Parse(LenientText& text, const JsonTables* tables);

  std::string source_;
  int64_t line_ = 1;
  int64_t index_ = -1;  // In the file's list, if it is one.
  std::pmr::monotonic_buffer_resource strings_{
      std::pmr::new_delete_resource()};  // What nodes view.
  std::vector<Json::Node> nodes_;
  absl::Status status_;
};

}  // namespace shardwise

#endif  // SHARDWISE_ENGINE_JSON_DOCUMENT_H_
