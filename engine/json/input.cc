#include "engine/json/input.h"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
// The C library's own. A plain <iconv.h> may be GNU libiconv's, which would be one more to ship.
#include <bits/../iconv.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "engine/base/status.h"
#include "engine/json/unicode.h"

namespace shardwise {
namespace {

using std::string_view_literals::operator""sv;

constexpr size_t kChunkBytes = size_t{1} << 16;
constexpr char kFirstByteOfGzip = 0x1F;  // No text begins with it.
constexpr int kGzipWindow = 16 + MAX_WBITS;
constexpr std::string_view kUtf8 = "UTF-8";

// Without a mark, the zero bytes of the first character tell, for that one is ASCII.
std::string_view EncodingOf(std::string_view start) {
  if (start.starts_with("\0\0\0\0"sv) || start.size() < 2) return kUtf8;
  if (start.starts_with("\0\0"sv)) return "UTF-32BE";
  if (start[0] == 0 || start.starts_with("\xFE\xFF")) return "UTF-16BE";
  if (start[1] != 0 && !start.starts_with("\xFF\xFE")) return kUtf8;
  return start.substr(2).starts_with("\0\0"sv) ? "UTF-32LE" : "UTF-16LE";
}

}  // namespace

// Data goes from the file to `stored`, is unzipped to `encoded`, and is decoded for the caller.
struct TextInput::State {
  std::string name;
  int file = -1;
  bool owns_file = false;
  std::function<void()> before_reading;

  std::string stored;
  bool is_gzipped = false;
  z_stream gzip = {};
  std::string encoded;
  std::string_view encoding;  // Empty until the first character tells.
  iconv_t decoder = nullptr;
  bool is_marked = false;

  ~State() {
    if (owns_file) close(file);
    if (is_gzipped) inflateEnd(&gzip);
    if (decoder != nullptr) iconv_close(decoder);
  }

  absl::Status ReadFile() {
    if (before_reading) before_reading();
    stored.resize(kChunkBytes);
    const ssize_t count = TEMP_FAILURE_RETRY(read(file, stored.data(), stored.size()));
    if (count < 0) return Invalid("cannot read: ", std::generic_category().message(errno));
    stored.resize(count);
    return absl::OkStatus();
  }

  // Not gzread, which waits on a pipe until its buffer is full, and silently drops whatever follows
  // the gzip data.
  absl::Status Inflate() {
    const size_t had = encoded.size();
    const size_t offered = gzip.avail_in = std::min(stored.size(), kChunkBytes);
    encoded.resize(had + kChunkBytes);
    gzip.next_in = reinterpret_cast<Bytef*>(stored.data());
    gzip.next_out = reinterpret_cast<Bytef*>(encoded.data() + had);
    gzip.avail_out = kChunkBytes;
    int result = inflate(&gzip, Z_NO_FLUSH);
    stored.erase(0, offered - gzip.avail_in);
    encoded.erase(encoded.size() - gzip.avail_out);
    if (result == Z_STREAM_END) result = inflateReset(&gzip);  // Another member may follow.
    if (result == Z_OK) return absl::OkStatus();
    return Invalid("the gzip data is damaged: ", gzip.msg != nullptr ? gzip.msg : zError(result));
  }

  // Appends to `encoded`, though perhaps nothing. False at the end.
  absl::StatusOr<bool> Unzip() {
    if (stored.empty() && file >= 0) RETURN_IF_ERROR(ReadFile());
    if (stored.empty() && gzip.total_in > 0) return Invalid("the gzip data is cut short");
    if (stored.empty()) return false;
    if (!is_gzipped && encoding.empty() && encoded.empty() && stored[0] == kFirstByteOfGzip) {
      is_gzipped = inflateInit2(&gzip, kGzipWindow) == Z_OK;
    }
    if (is_gzipped) {
      RETURN_IF_ERROR(Inflate());
    } else {
      encoded += stored;
      stored.clear();
    }
    return true;
  }

  // Moves the whole characters of `encoded` to `text`.
  absl::Status Transcode(std::string& text) {
    if (decoder == nullptr) {
      iconv_t opened = iconv_open("UTF-8", std::string(encoding).c_str());
      if (reinterpret_cast<intptr_t>(opened) == -1) return Invalid("iconv lacks ", encoding);
      decoder = opened;
    }
    size_t unread = encoded.size();
    size_t room = 2 * unread;
    text.resize(text.size() + room);
    char* from = encoded.data();
    char* to = text.data() + text.size() - room;
    const bool is_valid = iconv(decoder, &from, &unread, &to, &room) == 0 || errno == EINVAL;
    text.resize(text.size() - room);
    encoded.erase(0, encoded.size() - unread);
    return is_valid ? absl::OkStatus() : Invalid("the text is not valid ", encoding.substr(0, 6));
  }

  absl::StatusOr<bool> Decode(std::string& text) {
    ASSIGN_OR_RETURN(const bool has_more, Unzip());
    const bool at_start = encoding.empty();
    // Four bytes tell the encoding, and so do three that end a line.
    if (at_start && has_more && encoded.size() + encoded.ends_with('\n') < 4) return true;
    if (at_start) encoding = EncodingOf(encoded);
    const size_t had = text.size();
    if (encoding == kUtf8) {
      text += encoded;
      encoded.clear();
    } else {
      RETURN_IF_ERROR(Transcode(text));
    }
    if (at_start && text.compare(had, kByteOrderMark.size(), kByteOrderMark) == 0) {
      text.erase(had, kByteOrderMark.size());
      is_marked = true;
    }
    if (has_more || encoded.empty()) return has_more;
    return Invalid("the ", encoding.substr(0, 6), " text ends within a character");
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
  return input;
}

const std::string& TextInput::name() const { return state_->name; }

bool TextInput::is_plain() const { return !state_->is_gzipped && state_->encoding == kUtf8; }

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
