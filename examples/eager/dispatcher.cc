#include "examples/eager/dispatcher.h"

#include <utility>

#include "api/layouts.h"
#include "examples/or_exit.h"

namespace shardwise::eager {

Dispatcher::Dispatcher(const Engine& engine, Mesh mesh, SolveOptions options)
    : engine_(engine), prover_(engine), mesh_(std::move(mesh)), options_(std::move(options)) {}

Array Dispatcher::Place(const Tensor& whole, std::string_view placements) const {
  const Layout layout = OrExit(ParseLayout(placements, mesh_.axes(), whole.dims()));
  Random random(0);
  return std::make_shared<DistributedTensor>(Distribute(whole, layout, mesh_, random));
}

Array Dispatcher::Run(std::string op, const std::vector<Argument>& arguments) {
  // The engine sees no data. A tensor's id comes back in its slot, and leads to its argument.
  Request request = {.op = std::move(op)};
  for (const Argument& argument : arguments) {
    if (const Array* array = std::get_if<Array>(&argument)) {
      TensorSpec spec = (*array)->spec;
      spec.id = static_cast<int>(request.args.size());
      request.args.emplace_back(std::move(spec));
    } else {
      request.args.push_back(std::get<Value>(argument));
    }
  }
  const auto decision = OrExit(engine_.Solve(request, mesh_, options_));

  std::vector<DistributedTensor*> inputs;
  inputs.reserve(decision->call.inputs().size());
  for (const Slot& slot : decision->call.inputs()) {
    inputs.push_back(slot ? std::get<Array>(arguments[slot->id]).get() : nullptr);
  }
  const Executor executor = OrExit(Executor::Create(prover_.runtime(), *decision, mesh_));
  Execution execution = OrExit(executor.Run(inputs));
  bytes_sent_ += execution.bytes;
  if (execution.outputs.empty() || !execution.outputs[0]) return nullptr;
  return std::make_shared<DistributedTensor>(*std::move(execution.outputs[0]));
}

}  // namespace shardwise::eager
