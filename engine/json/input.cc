#include "engine/json/input.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <system_error>
#include <utility>

#include "engine/base/status.h"
#include "engine/json/unicode.h"

namespace shardwise {
namespace {

using std::string_view_literals::operator""sv;

constexpr size_t kChunkBytes = size_t{1} << 16;
constexpr std::string_view kGzipMagic = "\x1F\x8B";
constexpr int kGzipWindow = 16 + MAX_WBITS;

struct Encoding {
  int unit = 1;  // Bytes.
  bool is_big_endian = false;
};

// Without a mark, the zero bytes of the first character tell, for that one is ASCII.
Encoding EncodingOf(std::string_view start) {
  if (start.starts_with("\0\0\0\0"sv) || start.size() < 2) return {};
  if (start.starts_with("\0\0"sv)) return {4, true};
  if (start[0] == 0 || start.starts_with("\xFE\xFF")) return {2, true};
  if (start[1] != 0 && !start.starts_with("\xFF\xFE")) return {};
  return {start.substr(2).starts_with("\0\0"sv) ? 4 : 2, false};
}

char32_t TakeUnit(Encoding encoding, std::string_view& bytes) {
  char32_t unit = 0;
  for (int i = 0; i < encoding.unit; ++i) {
    const int byte = encoding.is_big_endian ? i : encoding.unit - 1 - i;
    unit = unit << 8 | static_cast<uint8_t>(bytes[byte]);
  }
  bytes.remove_prefix(encoding.unit);
  return unit;
}

// Moves the whole characters of `bytes` to `text`.
absl::Status Transcode(Encoding encoding, std::string& bytes, std::string& text) {
  std::string_view rest = bytes;
  while (rest.size() >= encoding.unit) {
    std::string_view after = rest;
    char32_t character = TakeUnit(encoding, after);
    if (encoding.unit == 2 && character >> 10 == 0xD800 >> 10) {
      if (after.size() < 2) break;
      const char32_t low = TakeUnit(encoding, after) - 0xDC00;
      if (low < 0x400) character = 0x10000 + ((character & 0x3FF) << 10 | low);
    }
    if (IsSurrogate(character) || character > 0x10FFFF) {
      return Invalid("the text is not valid UTF-", 8 * encoding.unit);
    }
    AppendCharacter(character, text);
    rest = after;
  }
  bytes.erase(0, bytes.size() - rest.size());
  return absl::OkStatus();
}

}  // namespace

// Data goes from the file to `stored`, is unzipped to `encoded`, and is decoded for the caller.
struct TextInput::State {
  std::string name;
  int file = -1;
  bool owns_file = false;
  std::function<void()> before_reading;

  std::string stored;
  bool at_end_of_file = false;
  std::optional<bool> is_gzipped;
  z_stream gzip = {};
  bool in_gzip_member = false;

  std::string encoded;
  std::optional<Encoding> encoding;
  bool at_start = true;
  bool is_marked = false;

  ~State() {
    if (is_gzipped == true) inflateEnd(&gzip);
    if (owns_file) close(file);
  }

  absl::Status ReadFile() {
    if (before_reading) before_reading();
    const size_t had = stored.size();
    stored.resize(had + kChunkBytes);
    ssize_t count = 0;
    do {
      count = read(file, stored.data() + had, kChunkBytes);
    } while (count < 0 && errno == EINTR);
    if (count < 0) return Invalid("cannot read: ", std::generic_category().message(errno));
    stored.resize(had + count);
    at_end_of_file = count == 0;
    return absl::OkStatus();
  }

  // Appends at most a chunk to `encoded`.
  absl::Status Inflate() {
    const size_t had = encoded.size();
    const size_t offered = std::min(stored.size(), kChunkBytes);
    encoded.resize(had + kChunkBytes);
    gzip.next_in = reinterpret_cast<Bytef*>(stored.data());
    gzip.avail_in = offered;
    gzip.next_out = reinterpret_cast<Bytef*>(encoded.data() + had);
    gzip.avail_out = kChunkBytes;
    const int result = inflate(&gzip, Z_NO_FLUSH);
    stored.erase(0, offered - gzip.avail_in);
    encoded.erase(encoded.size() - gzip.avail_out);
    in_gzip_member = result != Z_STREAM_END;
    if (result == Z_STREAM_END) inflateReset(&gzip);  // Another member may follow.
    if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR) return absl::OkStatus();
    return Invalid("the gzip data is damaged: ", gzip.msg != nullptr ? gzip.msg : zError(result));
  }

  absl::Status DetectGzip() {
    while (stored.size() < kGzipMagic.size() && !at_end_of_file) RETURN_IF_ERROR(ReadFile());
    is_gzipped = stored.starts_with(kGzipMagic);
    if (!*is_gzipped || inflateInit2(&gzip, kGzipWindow) == Z_OK) return absl::OkStatus();
    return absl::ResourceExhaustedError("no memory to unzip it");
  }

  // Appends to `encoded`. False at the end.
  absl::StatusOr<bool> Unzip() {
    if (!is_gzipped) RETURN_IF_ERROR(DetectGzip());
    for (const size_t had = encoded.size();;) {
      if (!*is_gzipped) {
        encoded += stored;
        stored.clear();
      } else if (in_gzip_member || !stored.empty()) {
        RETURN_IF_ERROR(Inflate());
      }
      if (encoded.size() > had) return true;
      if (!stored.empty()) continue;
      if (at_end_of_file && in_gzip_member) return Invalid("the gzip data is cut short");
      if (at_end_of_file) return false;
      RETURN_IF_ERROR(ReadFile());
    }
  }

  absl::StatusOr<bool> Decode(std::string& text) {
    for (const size_t had = text.size(); text.size() == had;) {
      ASSIGN_OR_RETURN(const bool has_more, Unzip());
      // Four bytes tell the encoding, and so do three that end a line.
      if (!encoding && has_more && encoded.size() + encoded.ends_with('\n') < 4) continue;
      if (!encoding) encoding = EncodingOf(encoded);
      if (encoding->unit == 1) {
        text += encoded;
        encoded.clear();
      } else {
        RETURN_IF_ERROR(Transcode(*encoding, encoded, text));
      }
      if (std::exchange(at_start, false) && text.compare(had, 3, kByteOrderMark) == 0) {
        text.erase(had, kByteOrderMark.size());
        is_marked = true;
      }
      if (has_more) continue;
      if (encoded.empty()) return text.size() > had;
      return Invalid("the UTF-", 8 * encoding->unit, " text ends within a character");
    }
    return true;
  }
};

TextInput::TextInput() : state_(std::make_unique<State>()) {}
TextInput::TextInput(TextInput&& other) noexcept = default;
TextInput& TextInput::operator=(TextInput&& other) noexcept = default;
TextInput::~TextInput() = default;

absl::StatusOr<TextInput> TextInput::Open(const std::string& path,
                                          std::function<void()> before_reading) {
  TextInput input;
  State& state = *input.state_;
  const bool is_standard_input = path == "-";
  state.name = is_standard_input ? "<stdin>" : path;
  state.file = is_standard_input ? STDIN_FILENO : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (state.file < 0) return FileError(path, "open");
  state.owns_file = !is_standard_input;
  state.before_reading = std::move(before_reading);
  return input;
}

TextInput TextInput::FromBytes(std::string bytes, std::string name) {
  TextInput input;
  input.state_->name = std::move(name);
  input.state_->stored = std::move(bytes);
  input.state_->at_end_of_file = true;
  return input;
}

const std::string& TextInput::name() const { return state_->name; }

bool TextInput::is_plain() const {
  return state_->is_gzipped == false && state_->encoding.value_or(Encoding()).unit == 1;
}

bool TextInput::is_marked() const { return state_->is_marked; }

absl::StatusOr<bool> TextInput::ReadChunk(std::string& text) {
  return name().empty() ? state_->Decode(text) : Within(name(), state_->Decode(text));
}

absl::StatusOr<std::string> TextInput::ReadAll(size_t limit) {
  std::string text;
  while (text.size() <= limit) {
    ASSIGN_OR_RETURN(const bool has_more, ReadChunk(text));
    if (!has_more) return text;
  }
  return Invalid(name(), ": the text is past the limit of ", limit, " bytes");
}

absl::Status FileError(std::string_view path, std::string_view verb) {
  return Invalid(path, ": cannot ", verb, ": ", std::generic_category().message(errno));
}

}  // namespace shardwise
