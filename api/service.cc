#include "api/service.h"

#include <algorithm>
#include <utility>

#include "engine/base/status.h"
#include "engine/json/reader.h"
#include "engine/rulefile/rule_file.h"

namespace shardwise {
namespace {

std::string UniqueName(const Schema& schema) {
  return absl::StrCat(schema.space, schema.space.empty() ? "" : ".", schema.name, ".",
                      schema.overload.empty() ? "default" : schema.overload);
}

// Runs the kernel of `lender` on the same arguments. It keeps that kernel, whatever replaces it.
absl::StatusOr<KernelFn> Borrow(const Op& lender, const Kernels& all) {
  if (all.Find(lender) == nullptr) return Invalid(lender.name, " has no kernel to borrow");
  return [&lender, kernels = all.For(lender)](const Call& call, Tensors& tensors) {
    const absl::StatusOr<Call> lent = BindLike(lender, call);
    if (!lent.ok()) Refuse(std::string(lent.status().message()));
    // A result that is written in place is stored for us, so the lender must not get there first.
    SlotData inputs = tensors.inputs();
    for (const Write& write : lent->writes()) {
      if (write.output >= 0) inputs[write.input] = inputs[write.input]->Clone();
    }
    inputs.resize(lent->inputs().size());
    absl::StatusOr<SlotData> outputs = RunKernel(kernels, *lent, inputs, tensors.seed());
    if (!outputs.ok()) Refuse(std::string(outputs.status().message()));
    outputs->resize(tensors.outputs().size());
    tensors.outputs() = *std::move(outputs);
  };
}

// Kernels go by name, but the forms derived from an op outlive its replacement and need its kernel.
KernelFn SparingForms(KernelFn kernel, const Schema& replaced, Runtime runtime) {
  const auto overloads = runtime.registry.Lookup(UniqueName(replaced));
  const KernelFn* former = overloads.empty() ? nullptr : runtime.kernels.Find(*overloads[0]);
  if (former == nullptr) return kernel;
  return [op = overloads[0], former = *former, kernel = std::move(kernel)](const Call& call,
                                                                           Tensors& tensors) {
    (&call.op().origin() == op ? former : kernel)(call, tensors);
  };
}

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> Service::Create(const EngineOptions& options) {
  ASSIGN_OR_RETURN(Engine engine, Engine::Create(options));
  return std::unique_ptr<Service>(new Service(std::move(engine)));
}

const Prover& Service::prover() const {
  std::call_once(prover_made_, [this] { prover_.emplace(engine_); });
  return *prover_;
}

Prover& Service::MutableProver() {
  prover();
  return *prover_;
}

absl::Status Service::Add(Json json, const OpCallbacks& callbacks) {
  ASSIGN_OR_RETURN(OpEntry entry,
                   ReadOpEntry(engine_.registry(), json,
                               callbacks.outputs ? InferenceBy(callbacks.outputs) : nullptr));
  if (callbacks.rule) entry.def.rule = RuleBy(callbacks.rule);
  KernelFn kernel = callbacks.kernel;
  if (!kernel && entry.lender != nullptr) {
    ASSIGN_OR_RETURN(kernel,
                     json.Find("kernel").Locate(Borrow(*entry.lender, prover().runtime().kernels)));
  }
  const std::string name = UniqueName(entry.schema);
  if (entry.existing == nullptr) {
    if (kernel) kernel = SparingForms(std::move(kernel), entry.schema, prover().runtime());
    RETURN_IF_ERROR(json.Locate(engine_.Register(std::move(entry.def))));
  } else if (entry.def.rule) {
    RETURN_IF_ERROR(json.Locate(engine_.SetRule(name, std::move(entry.def.rule))));
  } else if (!kernel) {
    return json.Missing("rule");
  }
  if (!kernel) return absl::OkStatus();
  const Op* lender = callbacks.kernel ? nullptr : entry.lender;
  return json.Locate(MutableProver().AddKernel(name, std::move(kernel), lender));
}

absl::Status Service::LoadRules(TextInput file) {
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(std::move(file), document));
  ASSIGN_OR_RETURN(const Json entries, ReadRuleFile(document.root()));
  for (const Json entry : entries) RETURN_IF_ERROR(Add(entry, {}));
  return absl::OkStatus();
}

absl::Status Service::Define(std::string entry, const OpCallbacks& callbacks) {
  JsonDocument document;
  RETURN_IF_ERROR(JsonReader::ReadOne(TextInput::FromBytes(std::move(entry)), document));
  return Add(document.root(), callbacks);
}

}  // namespace shardwise
