#include "engine/op/domain.h"

#include <utility>

#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {

absl::StatusOr<std::vector<Domain>> Domains::Of(const Call& call) {
  Domains domains(call);
  for (const Call& entry : call.entries()) {
    ASSIGN_OR_RETURN(std::vector<Domain> of_entry, Of(entry));
    for (int input = 0; input < of_entry.size(); ++input) {
      const Slot& tensor = entry.inputs()[input];
      if (tensor) domains.domains_[tensor->id] = std::move(of_entry[input]);
    }
  }
  if (const DomainFn& domain = call.op().def().domain; domain && call.entries().empty()) {
    RETURN_IF_ERROR(
        Within(call.op().name, Contained("its domain function", [&] { domain(call, domains); })));
  }
  RETURN_IF_ERROR(domains.status_);
  RETURN_IF_ERROR(call.misuse());
  return std::move(domains.domains_);
}

Domains& Domains::Set(Operand input, const Domain& domain) {
  const std::optional<SlotRange> slots = call_.Find(input);
  if (!slots || slots->end() > domains_.size()) {
    status_.Update(Invalid(call_.op().name, " has no input ", Quoted(input.name)));
    return *this;
  }
  for (int slot = slots->first; slot < slots->end(); ++slot) domains_[slot] = domain;
  return *this;
}

Domains& Domains::SetSlot(int slot, const Domain& domain) {
  if (slot >= 0 && slot < domains_.size()) domains_[slot] = domain;
  return *this;
}

Domains& Domains::Fail(const absl::Status& status) {
  status_.Update(status);
  return *this;
}

Domains& Domains::Range(Operand input, double low, double high) {
  return Set(input, {.kind = Domain::Kind::kRange, .low = low, .high = high});
}

Domains& Domains::Positive(Operand input) { return Range(input, 0.125, 4); }

Domains& Domains::Distinct(Operand input, int64_t bound) {
  return Set(input, {.kind = Domain::Kind::kDistinct, .high = static_cast<double>(bound)});
}

}  // namespace shardwise
