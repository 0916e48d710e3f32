#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/json/reader.h"
#include "engine/json/unicode.h"
#include "engine/json/writer.h"

namespace shardwise {
namespace {

using Lines = std::vector<std::string>;
using std::string_literals::operator""s;

// Each value as compact JSON, or the error in its place.
Lines Read(std::string bytes) {
  JsonReader reader(TextInput::FromBytes(std::move(bytes), "f"));
  Lines lines;
  for (JsonDocument document; reader.Next(document);) {
    lines.emplace_back(document.status().message());
    if (document.status().ok()) JsonWriter(lines.back()).Copy(document.root());
  }
  return lines;
}

Json Parse(const std::string& text, JsonDocument& document) {
  REQUIRE(JsonReader::ReadOne(TextInput::FromBytes(text, "f"), document).ok());
  return document.root();
}

std::string NeverClosed(int line) {
  return absl::StrCat("f:", line,
                      ": invalid JSON: a bracket of the value that begins here is never closed");
}

TEST_CASE("values follow one another or stand in a list") {
  for (const char* text : {
           "{\"a\":1}\n{\"b\":[2]}\n",
           "{\"a\":1}\r\n\r\n{\"b\":[2]}",
           "{\"a\":1}\r{\"b\":[2]}\r",
           "{\"a\":1} {\"b\":[2]}",
           "{\"a\":1},\n{\"b\":[2]},\n",
           "[{\"a\":1},{\"b\":[2]}]",
           "[\n  {\"a\": 1},\n  {\"b\": [2]},\n]\n",
           "[{\"a\":1}]\n[{\"b\":[2]}]",
           "{\n\"a\": 1\n}\n{\n\"b\": [\n2\n]\n}\n",
           "// {\n{\"a\": /* ] \" */ 1, # }\n}\n/*\n{}\n*/{\"b\":[2, ], }",
           "\xEF\xBB\xBF{\"a\":\xC2\xA0 1}\n\xEF\xBB\xBF{\"b\":[2]}",
           "```json\n{\"a\":1}\n{\"b\":[2]}\n```\n",
       }) {
    CAPTURE(text);
    CHECK(Read(text) == Lines{R"({"a":1})", R"({"b":[2]})"});
  }
}

TEST_CASE("strings are left alone, and Python's words are not") {
  const std::string tricky = R"({"a":"// NaN ,] \" \\","b":"/* # {"})";
  CHECK(Read(tricky) == Lines{tricky});
  CHECK(Read(R"({"a":[NaN,Infinity,-Infinity,True,False,None,1e-3,]})") ==
        Lines{R"({"a":["nan","inf","-inf",true,false,null,1e-3]})"});
}

TEST_CASE("forgiveness stops at what has no one meaning") {
  for (const char* text : {"{\"a\":[,]}", "{,}", "{\"a\":[1,,]}", "{\"a\":1/**/2}", "{\"a\":01}",
                           "{'a':1}", "{\"a\":\"\xFF\"}", "{\"a\":1}}", "{\"a\":-NaN}"}) {
    CAPTURE(text);
    const Lines lines = Read(text);
    REQUIRE(lines.size() == 1);
    CHECK(lines[0].starts_with("f:1: invalid JSON: "));
  }
}

TEST_CASE("a line that is cut short anywhere spoils only itself") {
  const std::string line = R"({"a":[{"b":"c"},[1.5,null]],"d":{"e":true}})";
  for (size_t length = 1; length < line.size(); ++length) {
    CAPTURE(length);
    const Lines lines = Read(absl::StrCat("{}\n", line.substr(0, length), "\n", line, "\n{}\n"));
    REQUIRE(lines.size() == 4);
    CHECK(lines[1].starts_with("f:2: invalid JSON: "));
    CHECK(lines[2] == line);
    CHECK(lines[3] == "{}");
  }
}

TEST_CASE("reading goes on after a broken value of many lines") {
  CHECK(Read("{\n  \"a\": [1},\n  \"b\": {\n  }\n}\n{\n}") ==
        Lines{"f:2: invalid JSON: unexpected '}'; expected ']' (column 10)", "{}"});
  CHECK(Read("[\n {\n  \"a\": 1\n {\n }\n]") == Lines{NeverClosed(2), "{}"});
  CHECK(Read("{\"a\":[\nrubbish\n{}") ==
        Lines{NeverClosed(1), "f:2: expected a JSON object, found 'rubbish'", "{}"});
}

TEST_CASE("an entry that is cut short does not take the list's bracket for its own") {
  CHECK(Read("[\n{\"a\":1,\n{},\n{}\n]") == Lines{NeverClosed(2), "{}", "{}"});
  CHECK(Read("[\n{\"a\" 1,\n{}\n]").back() == "{}");
}

TEST_CASE("a broken entry spares the rest of a list on its line") {
  CHECK(Read(R"([{"a":[1 2]},{"b":2},7])") ==
        Lines{"f:1: invalid JSON: unexpected number literal; expected ']' (column 10)",
              R"({"b":2})", "7"});
}

TEST_CASE("a fault is named, with its line and column") {
  CHECK(Read("{\n  \"a\": nil}") == Lines{"f:2: invalid JSON: invalid literal: 'nil' (column 8)"});
  CHECK(Read("{\"a\": tr/**/ue}") == Lines{"f:1: invalid JSON: invalid literal: 'tr' (column 7)"});
  CHECK(Read("{\"a\": \"b\r\n{}") ==
        Lines{"f:1: invalid JSON: a string is never closed (column 7)", "{}"});
  // Its lines are not indented, and yet it was not cut short.
  CHECK(Read("{\n\"a\": [\n{},\n2 3\n]}\n{}") ==
        Lines{"f:4: invalid JSON: unexpected number literal; expected ']' (column 3)", "{}"});
}

TEST_CASE("tables of plain integers are handed over, and their lines still count") {
  Lines stored;
  const auto store = [&](absl::Span<const int64_t> table) {
    JsonWriter(stored.emplace_back()).Ints(table);
    return stored.size();
  };
  const JsonTables tables = {.depth = 2, .store = store};
  JsonDocument document;
  const auto read = [&](std::string text) {
    return JsonReader::ReadOne(TextInput::FromBytes(std::move(text), "f"), document, &tables);
  };
  REQUIRE(read("{\"a\": [[1,\n-2], [1 /*]*/, 3], [ 4 , ], [1.5], 5], \"b\": [6]}").ok());
  CHECK(stored == Lines{"[1,-2]", "[4]"});
  std::string left;
  JsonWriter(left).Copy(document.root());
  CHECK(left == R"({"a":[[],[1,3],[],[1.5],5],"b":[6]})");
  const Json second = document.root().Find("a").At(2);
  CHECK(second.Error(second.node().integer).message() == "f:2: a[2]: 2");
  for (const char* table : {"[1 2]", "[,]", "[1,,]", "[-]", "[1"}) {
    CHECK_FALSE(read(absl::StrCat("{\"a\": [", table, "]}")).ok());
  }
}

TEST_CASE("input that is empty or ends early is an error") {
  for (const char* text : {"", " \n", "// nothing", "[]", "\xEF\xBB\xBF"}) {
    CHECK(Read(text) == Lines{"f: the input is empty: it holds no description"});
  }
  CHECK(Read("[{},") == Lines{"{}", "f: invalid JSON: the list of descriptions is never closed"});
  CHECK(Read("{}\n/* {}") == Lines{"{}", "f:2: a comment is never closed"});
  CHECK(Read("\x1F\x8B\x08") == Lines{"f: the gzip data is cut short"});
  CHECK(Read("\xFF\xFE{\0}"s) == Lines{"f: the UTF-16 text ends within a character"});
}

TEST_CASE("UTF-16 is decoded, with its pairs") {
  const std::string little = "{\0\"\0\x3D\xD8\x00\xDE\"\0:\0"s + "1\0}\0"s;
  std::string big = little;
  for (size_t i = 0; i < big.size(); i += 2) std::swap(big[i], big[i + 1]);
  for (const std::string& bytes : {little, big, "\xFF\xFE" + little, "\xFE\xFF" + big}) {
    CHECK(Read(bytes) == Lines{"{\"\U0001F600\":1}"});
  }
  CHECK(Read("{\0\x00\xDE}\0"s) == Lines{"f: the text is not valid UTF-16"});
}

TEST_CASE("errors name the line and the path") {
  JsonDocument document;
  const Json root = Parse("\n/*\n*/ [{\"a\": [0,\r\n {\"b c\": 7\n}]}]", document);
  CHECK(root.Find("a").At(1).Find("b c").String().status().message() ==
        "f:4: [0].a[1]['b c']: expected a string, found 7");
  CHECK(Read("{\"a\": {\"x\": 1, \"y\": 2,\n \"x\": 3}}") ==
        Lines{"f:2: a.x: the key 'x' is given twice"});
}

TEST_CASE("integers are exact to 64 bits, and refused beyond") {
  JsonDocument document;
  const Json list = Parse(
      "[9223372036854775807, -9223372036854775808, 8.0, 1e3, 9223372036854775808,"
      " -9223372036854775809, 18446744073709551617, 9007199254740993.0, 8.5, true]",
      document);
  CHECK(*list.At(0).Int() == std::numeric_limits<int64_t>::max());
  CHECK(*list.At(1).Int() == std::numeric_limits<int64_t>::min());
  CHECK(*list.At(2).Int() == 8);
  CHECK(*list.At(3).Int() == 1000);
  REQUIRE(list.size() == 10);
  for (int i = 4; i < list.size(); ++i) CHECK_FALSE(list.At(i).Int().ok());
}

TEST_CASE("nesting has a limit") {
  const auto nested = [](size_t depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  };
  CHECK(Read(nested(kMaxJsonDepth)) == Lines{nested(kMaxJsonDepth)});
  CHECK(Read(nested(kMaxJsonDepth + 1) + "\n{}") ==
        Lines{"f:1: values nest deeper than the limit of 64", "{}"});
}

TEST_CASE("a text that must hold one value refuses a second") {
  JsonDocument document;
  CHECK(JsonReader::ReadOne(TextInput::FromBytes("{} {}"), document).message() ==
        "expected one value, found a second");
}

TEST_CASE("whatever a string holds, what is written is safe") {
  std::string text;
  JsonWriter(text).BeginList().String("\"\\\n\x7F\xC2\x9B\xFFé").Float(2).Float(1e-7).EndList();
  CHECK(text == "[\"\\\"\\\\\\u000a\\u007f\\u009b\uFFFDé\",2.0,1e-07]");
  CHECK(Printable("\x1B[2J\xC0\x9B\xED\xA0\x80") == "\\u001b[2J\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD");
}

}  // namespace
}  // namespace shardwise
