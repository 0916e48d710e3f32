#include "engine/solve/cache_key.h"

#include <bit>
#include <cstring>

#include "absl/hash/hash.h"
#include "engine/layout/cluster.h"

namespace shardwise {
namespace {

// Each part starts with a word that gives its kind and length, so no two can run together.
enum class Tag : uint8_t { kNone, kBool, kInt, kFloat, kText, kDType, kNumbers, kTensor, kList };

uint64_t Head(Tag tag, uint64_t detail = 0) { return static_cast<uint64_t>(tag) | detail << 8; }

}  // namespace

void CacheKey::AddText(std::string_view text) {
  const size_t count = 1 + (text.size() + 7) / 8;
  uint64_t* words = Extend(count);
  words[count - 1] = 0;
  words[0] = Head(Tag::kText, text.size());
  if (!text.empty()) std::memcpy(words + 1, text.data(), text.size());
}

template <typename Number>
void CacheKey::AddList(absl::Span<const Number> numbers) {
  uint64_t* words = Extend(1 + numbers.size());
  *words = Head(Tag::kNumbers, numbers.size());
  for (const Number number : numbers) *++words = std::bit_cast<uint64_t>(number);
}

void CacheKey::AddTensor(const TensorSpec& tensor) {
  const bool has_patterns = !tensor.layout.is_plain();
  uint64_t* words = Extend(2 + has_patterns);
  words[0] = Head(Tag::kTensor, static_cast<uint64_t>(tensor.dtype) |
                                    uint64_t{static_cast<uint32_t>(tensor.id)} << 8 |
                                    uint64_t{has_patterns} << 40);
  words[1] = tensor.layout.bits();
  if (has_patterns) words[2] = tensor.layout.group_bits();
  AddList<int64_t>(tensor.shape);
}

void CacheKey::AddValue(const Value& value) {
  const auto add_number = [this](Tag tag, uint64_t bits) {
    uint64_t* words = Extend(2);
    words[0] = Head(tag);
    words[1] = bits;
  };
  if (const auto* tensor = value.If<TensorSpec>()) {
    AddTensor(*tensor);
  } else if (const auto* integer = value.If<int64_t>()) {
    add_number(Tag::kInt, *integer);
  } else if (const auto* real = value.If<double>()) {
    add_number(Tag::kFloat, std::bit_cast<uint64_t>(*real));
  } else if (const auto* flag = value.If<bool>()) {
    *Extend(1) = Head(Tag::kBool, *flag);
  } else if (const auto* integers = value.If<IntList>()) {
    AddList<int64_t>(*integers);
  } else if (const auto* text = value.If<std::string>()) {
    AddText(*text);
  } else if (const auto* dtype = value.If<DType>()) {
    *Extend(1) = Head(Tag::kDType, static_cast<uint64_t>(*dtype));
  } else if (const auto* list = value.If<Value::List>()) {
    *Extend(1) = Head(Tag::kList, list->size());
    for (const Value& entry : *list) AddValue(entry);
  } else {
    *Extend(1) = Head(Tag::kNone);
  }
}

void CacheKey::Write(const Request& request, const Mesh& mesh, const SolveOptions& options) {
  size_ = 0;
  uint64_t* counts = Extend(4);
  counts[3] = std::bit_cast<uint64_t>(mesh.options().load_factor);
  counts[0] = request.args.size() | request.kwargs.size() << 32;
  counts[1] = request.outputs.size() | options.to.size() << 32;
  counts[2] = static_cast<uint64_t>(options.objective) |
              static_cast<uint64_t>(options.inplace) << 8 | uint64_t{options.strict} << 16 |
              uint64_t{options.no_rule} << 24 | uint64_t{options.features.collectives} << 25 |
              uint64_t{options.features.strided} << 26 | uint64_t{options.features.ragged} << 27 |
              uint64_t{mesh.cluster() != nullptr} << 28;
  AddText(request.op);
  AddText(request.schema);
  // A decision does not depend on the names of axes, nor on ranks but for their hosts.
  AddList<int64_t>(mesh.shape());
  AddList<double>(mesh.options().bandwidth);
  AddList<double>(mesh.options().latency);
  if (const Cluster* cluster = mesh.cluster()) {
    AddList<double>({cluster->launch_latency, cluster->within_host.bandwidth,
                     cluster->within_host.latency, cluster->between_hosts.bandwidth,
                     cluster->between_hosts.latency});
    for (int axis = 0; axis < mesh.axes(); ++axis) *Extend(1) = mesh.HostShare(1U << axis);
  }
  for (const Value& argument : request.args) AddValue(argument);
  for (const auto& [name, value] : request.kwargs) {
    AddText(name);
    AddValue(value);
  }
  for (const Slot& output : request.outputs) output ? AddTensor(*output) : AddValue({});
  for (const std::optional<Layout>& wanted : options.to) {
    uint64_t* words = Extend(3);
    words[0] = wanted.has_value();
    words[2] = wanted.value_or(Layout()).group_bits();
    words[1] = wanted.value_or(Layout()).bits();
  }
}

void CacheKey::Write(const Call& call, const Mesh& mesh, const SolveOptions& options) {
  const Request request = call.ToRequest();
  Write(request, mesh, options);
  // An op that no registry holds is made anew for each call, and its schema says all about it.
  *Extend(1) = request.schema.empty() ? reinterpret_cast<uintptr_t>(&call.op()) : 0;
}

uint64_t CacheKey::Hash() const {
  return absl::HashOf(
      std::string_view(reinterpret_cast<const char*>(buffer_.data()), size_ * sizeof(uint64_t)));
}

}  // namespace shardwise
