#include "python/plain.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "engine/json/writer.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/string_view.h"

namespace shardwise {
namespace {

namespace nb = nanobind;

constexpr size_t kLongestShared = 15;

std::optional<std::string_view> StringOf(PyObject* value) {
  if (!PyUnicode_CheckExact(value)) return std::nullopt;
  Py_ssize_t size = 0;
  if (const char* text = PyUnicode_AsUTF8AndSize(value, &size)) return std::string_view(text, size);
  PyErr_Clear();
  return std::nullopt;
}

// False for a value that is not plain. It runs no Python code, so nothing changes under it.
bool Write(PyObject* value, size_t depth, JsonWriter& out) {
  if (const std::optional<std::string_view> text = StringOf(value)) {
    out.String(*text);
  } else if (PyLong_CheckExact(value)) {
    int overflow = 0;
    out.Int(PyLong_AsLongLongAndOverflow(value, &overflow));
    return overflow == 0;
  } else if (value == Py_None) {
    out.Null();
  } else if (PyBool_Check(value)) {
    out.Bool(value == Py_True);
  } else if (PyFloat_CheckExact(value)) {
    out.Float(PyFloat_AsDouble(value));
  } else if (depth == kMaxJsonDepth) {
    return false;
  } else if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) {
    const auto entry_at = PyList_CheckExact(value) ? PyList_GetItem : PyTuple_GetItem;
    out.BeginList();
    for (Py_ssize_t i = 0; i < Py_SIZE(value); ++i) {
      if (!Write(entry_at(value, i), depth + 1, out)) return false;
    }
    out.EndList();
  } else if (PyDict_CheckExact(value)) {
    out.BeginObject();
    PyObject* key = nullptr;
    PyObject* member = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, &key, &member) != 0;) {
      const std::optional<std::string_view> name = StringOf(key);
      if (!name || !Write(member, depth + 1, out.Key(*name))) return false;
    }
    out.EndObject();
  } else {
    return false;
  }
  return true;
}

// Keys and placements recur, and to make a str takes longer than to find one. The GIL guards it.
nb::object Shared(std::string_view text) {
  struct Entry {
    std::string text;
    nb::object object;
  };
  static auto* const recent = new std::array<Entry, 256>();
  if (text.size() > kLongestShared) return nb::str(text.data(), text.size());
  Entry& entry = (*recent)[std::hash<std::string_view>()(text) % recent->size()];
  if (!entry.object.is_valid() || entry.text != text) {
    entry = {std::string(text), nb::str(text.data(), text.size())};
  }
  return entry.object;
}

class Reader {
 public:
  explicit Reader(std::string_view text) : at_(text.begin()), end_(text.end()) {}

  nb::object Value() {
    if (*at_ == '"') return String();
    if (*at_ == '[') return List();
    return *at_ == '{' ? Dict() : Word();
  }

 private:
  // Passes the bracket or comma before an entry, or else the closing bracket.
  bool HasEntry(char closing) {
    if (*at_ != closing) ++at_;
    if (*at_ != closing) return true;
    ++at_;
    return false;
  }

  nb::object List() {
    nb::list list;
    while (HasEntry(']')) list.append(Value());
    return list;
  }

  nb::object Dict() {
    nb::dict dict;
    while (HasEntry('}')) {
      const nb::object key = String();
      ++at_;
      dict[key] = Value();
    }
    return dict;
  }

  nb::object String() {
    const char* const start = at_++;
    bool has_escapes = false;
    for (; *at_ != '"'; at_ += *at_ == '\\' ? 2 : 1) has_escapes |= *at_ == '\\';
    ++at_;
    return has_escapes ? Loads(start) : Shared({start + 1, at_ - 1});
  }

  nb::object Word() {
    const char* const start = at_;
    at_ = std::find_if(at_, end_, [](char c) { return c == ',' || c == ']' || c == '}'; });
    if (*start == 'n') return nb::none();
    if (*start == 't' || *start == 'f') return nb::bool_(*start == 't');
    int64_t integer = 0;
    const auto [after, error] = std::from_chars(start, at_, integer);
    if (after == at_) return error == std::errc() ? nb::int_(integer) : Loads(start);
    double number = 0;
    if (std::from_chars(start, at_, number).ec != std::errc()) return Loads(start);
    return nb::float_(number);
  }

  nb::object Loads(const char* start) const {
    return nb::module_::import_("json").attr("loads")(std::string_view(start, at_));
  }

  const char* at_;
  const char* end_;
};

}  // namespace

std::string TextOfPlain(nb::handle value) {
  std::string text;
  text.reserve(256);
  JsonWriter out(text);
  if (Write(value.ptr(), 0, out)) return text;
  return nb::cast<std::string>(nb::module_::import_("shardwise._json").attr("dumps")(value));
}

nb::object PlainOf(std::string_view text) { return Reader(text).Value(); }

}  // namespace shardwise
