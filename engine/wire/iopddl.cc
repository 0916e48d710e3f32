#include "engine/wire/iopddl.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/writer.h"

namespace shardwise {
namespace {

using Numbers = std::vector<int64_t>;

// Reads the little of JSON that the format needs: objects, lists, integers and strings.
class Tokens {
 public:
  explicit Tokens(TextInput input) : input_(std::move(input)) {}

  absl::Status Error(std::string_view message) const {
    if (!failure_.ok()) return failure_;
    return Invalid(input_.name(), ":", line_, ": ", message);
  }

  // Calls `read` at each member's value, with the key's index in `keys`. Returns those seen.
  absl::StatusOr<std::vector<bool>> Object(absl::Span<const std::string_view> keys,
                                           absl::FunctionRef<absl::Status(int)> read) {
    std::vector<bool> seen(keys.size());
    RETURN_IF_ERROR(Sequence('{', '}', [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const std::string key, String());
      const auto index = std::ranges::find(keys, key) - keys.begin();
      if (index == keys.size()) {
        std::string hint = DidYouMean(key, keys);
        if (hint.empty()) hint = "; the keys here are " + absl::StrJoin(keys, ", ");
        return Error(absl::StrCat("unknown key ", Quoted(key), " in a contest problem", hint));
      }
      if (seen[index]) return Error(absl::StrCat("the key ", Quoted(key), " is repeated"));
      seen[index] = true;
      return Take(':') ? read(static_cast<int>(index)) : Expected("':'");
    }));
    return seen;
  }

  // Calls `visit` with each list of integers in a list.
  absl::Status Lists(absl::FunctionRef<absl::Status(const Numbers&)> visit) {
    Numbers numbers;
    return Sequence('[', ']', [&]() -> absl::Status {
      numbers.clear();
      RETURN_IF_ERROR(Sequence('[', ']', [&] { return Integer(numbers.emplace_back()); }));
      return visit(numbers);
    });
  }

  absl::Status Integer(int64_t& value) {
    const int sign = Take('-') ? -1 : 1;
    if (!IsDigit(Peek())) return Expected("an integer");
    for (value = 0; IsDigit(Peek()); ++at_) {
      if (__builtin_mul_overflow(value, 10, &value) ||
          __builtin_add_overflow(value, sign * (chunk_[at_] - '0'), &value)) {
        return Error("an integer does not fit 64 bits");
      }
    }
    return absl::OkStatus();
  }

  // Escapes stay as they are written, and only the start of a long string is kept.
  absl::StatusOr<std::string> String() {
    constexpr size_t kLongest = 256;
    if (!Take('"')) return Expected("a string");
    std::string text;
    for (bool is_escaped = false; is_escaped || Peek() != '"'; ++at_) {
      if (Peek() == kEnd) return Expected("the end of a string");
      is_escaped = !is_escaped && Peek() == '\\';
      if (text.size() < kLongest) text += chunk_[at_];
    }
    ++at_;
    return text;
  }

  bool TakeNull() { return Take('n') && Take('u') && Take('l') && Take('l'); }

  absl::Status End() { return SkipBlank() == kEnd ? failure_ : Expected("the end of the file"); }

 private:
  static constexpr int kEnd = -1;

  static bool IsDigit(int character) { return character >= '0' && character <= '9'; }

  int Peek() { return at_ < chunk_.size() || Refill() ? static_cast<uint8_t>(chunk_[at_]) : kEnd; }

  bool Refill() {
    chunk_.clear();
    at_ = 0;
    while (chunk_.empty() && !at_end_) {
      const absl::StatusOr<bool> has_more = input_.ReadChunk(chunk_);
      failure_ = has_more.status();
      at_end_ = !has_more.value_or(false);
    }
    return !chunk_.empty();
  }

  int SkipBlank() {
    for (;; ++at_) {
      const int next = Peek();
      if (next != ' ' && next != '\n' && next != '\r' && next != '\t') return next;
      line_ += next == '\n';
    }
  }

  bool Take(char token) {
    const bool is_next = SkipBlank() == token;
    at_ += is_next;
    return is_next;
  }

  absl::Status Expected(std::string_view what) {
    const std::string found =
        Peek() == kEnd ? "the end of the file" : Quoted(chunk_.substr(at_, 1));
    return Error(absl::StrCat("expected ", what, ", found ", found));
  }

  template <typename Read>
  absl::Status Sequence(char open, char close, const Read& read) {
    if (!Take(open)) return Expected(open == '[' ? "a list" : "an object");
    while (!Take(close)) {
      RETURN_IF_ERROR(read());
      if (Take(',')) continue;
      if (Take(close)) break;
      return Expected(close == ']' ? "',' or ']'" : "',' or '}'");
    }
    return absl::OkStatus();
  }

  TextInput input_;
  std::string chunk_;
  size_t at_ = 0;
  int64_t line_ = 1;
  bool at_end_ = false;
  absl::Status failure_;
};

class ProblemReader {
 public:
  explicit ProblemReader(TextInput input) : tokens_(std::move(input)) {}

  absl::StatusOr<optimise::Problem> Read() && {
    ASSIGN_OR_RETURN(const auto seen, tokens_.Object({"problem"}, [&](int) { return ReadBody(); }));
    if (!seen[0]) return tokens_.Error("the key 'problem' is missing");
    RETURN_IF_ERROR(tokens_.End());
    return std::move(problem_);
  }

 private:
  absl::Status ReadBody() {
    const auto read = [&](int key) {
      if (key == 0) return ReadNodes();
      if (key == 1) return ReadEdges();
      if (key == 2) return tokens_.String().status();
      return tokens_.TakeNull() ? absl::OkStatus()
                                : tokens_.Integer(problem_.usage_limit.emplace());
    };
    ASSIGN_OR_RETURN(const auto seen,
                     tokens_.Object({"nodes", "edges", "name", "usage_limit"}, read));
    return seen[0] ? absl::OkStatus() : tokens_.Error("the key 'nodes' is missing");
  }

  // The members of the object are lists side by side. `store` takes each entry of each.
  template <typename Entry>
  absl::Status ReadColumns(absl::Span<const std::string_view> keys, std::vector<Entry>& entries,
                           absl::FunctionRef<absl::Status(int, const Numbers&, Entry&)> store) {
    std::vector<size_t> counts(keys.size());
    const auto read = [&](int key) {
      return tokens_.Lists([&](const Numbers& numbers) {
        if (counts[key] == entries.size()) entries.emplace_back();
        return store(key, numbers, entries[counts[key]++]);
      });
    };
    RETURN_IF_ERROR(tokens_.Object(keys, read).status());
    for (size_t key = 0; key < keys.size(); ++key) {
      if (counts[key] == entries.size()) continue;
      return tokens_.Error(absl::StrCat("expected ", Counted(entries.size(), "entry", "entries"),
                                        " in ", Quoted(keys[key]), ", found ", counts[key]));
    }
    return absl::OkStatus();
  }

  absl::Status ReadNodes() {
    const auto store = [&](int key, const Numbers& numbers, optimise::Node& node) {
      if (key < 2) {
        (key == 0 ? node.costs : node.usages) = numbers;
      } else if (numbers.size() == 2) {
        node.start = numbers[0];
        node.end = numbers[1];
      } else {
        return tokens_.Error("an interval needs a start and an end");
      }
      return absl::OkStatus();
    };
    return ReadColumns<optimise::Node>({"costs", "usages", "intervals"}, problem_.nodes, store);
  }

  absl::Status ReadEdges() {
    const auto store = [&](int key, const Numbers& numbers, optimise::Edge& edge) {
      if (key == 0) {
        edge.table = Intern(numbers);
      } else if (numbers.size() == 2 && std::in_range<int>(numbers[0]) &&
                 std::in_range<int>(numbers[1])) {
        edge.from = static_cast<int>(numbers[0]);
        edge.to = static_cast<int>(numbers[1]);
      } else {
        return tokens_.Error("an edge needs the indices of two nodes");
      }
      return absl::OkStatus();
    };
    return ReadColumns<optimise::Edge>({"costs", "nodes"}, problem_.edges, store);
  }

  int Intern(const Numbers& table) {
    const size_t hash = std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(table.data()), table.size() * sizeof(int64_t)});
    for (auto [known, end] = tables_.equal_range(hash); known != end; ++known) {
      if (problem_.tables[known->second] == table) return known->second;
    }
    problem_.tables.push_back(table);
    return tables_.emplace(hash, problem_.tables.size() - 1)->second;
  }

  Tokens tokens_;
  optimise::Problem problem_;
  std::unordered_multimap<size_t, int> tables_;
};

}  // namespace

absl::StatusOr<optimise::Problem> ReadProblem(TextInput input) {
  const std::string name = input.name();
  ASSIGN_OR_RETURN(optimise::Problem problem, ProblemReader(std::move(input)).Read());
  RETURN_IF_ERROR(Within(name, CheckProblem(problem)));
  return problem;
}

std::string ProblemText(const optimise::Problem& problem) {
  using optimise::Edge;
  using optimise::Node;
  std::string text;
  JsonWriter out(text);
  out.BeginObject().Key("problem").BeginObject().Key("name").String("shardwise");
  out.Key("nodes").BeginObject();
  out.Key("intervals").List(problem.nodes, [&](const Node& n) { out.Ints({n.start, n.end}); });
  out.Key("costs").List(problem.nodes, [&](const Node& node) { out.Ints(node.costs); });
  out.Key("usages").List(problem.nodes, [&](const Node& node) { out.Ints(node.usages); });
  out.EndObject().Key("edges").BeginObject();
  out.Key("nodes").List(problem.edges, [&](const Edge& edge) { out.Ints({edge.from, edge.to}); });
  out.Key("costs").List(problem.edges, [&](const Edge& e) { out.Ints(problem.tables[e.table]); });
  out.EndObject();
  if (problem.usage_limit) out.Key("usage_limit").Int(*problem.usage_limit);
  out.EndObject().EndObject();
  return text + '\n';
}

}  // namespace shardwise
