// The whole engine behind one JSON interface, for the program, the C ABI and Python.
#ifndef SHARDWISE_API_SERVICE_H_
#define SHARDWISE_API_SERVICE_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/engine.h"
#include "api/prover.h"
#include "engine/json/document.h"
#include "engine/json/input.h"
#include "engine/plan/options.h"
#include "engine/rulefile/callbacks.h"

namespace shardwise {

// The parts of an op that are code. Each may be null.
struct OpCallbacks {
  TextCallback outputs;
  TextCallback rule;
  KernelFn kernel;
};

// The settings of a question that are code. Each may be null, and is for the abilities that have
// it.
struct AskCallbacks {
  KernelFn kernel;
  ProgressFn on_progress;
};

// Const methods may run on several threads at once.
class Service {
 public:
  static absl::StatusOr<std::unique_ptr<Service>> Create(const EngineOptions& options = {});

  const Engine& engine() const { return engine_; }
  // The first use registers the kernels.
  const Prover& prover() const;

  // Adds the ops of a rule file, in order, up to the first that is at fault.
  absl::Status LoadRules(TextInput file);
  // Adds the op of one entry of a rule file. A callback stands in for the key of its name.
  absl::Status Define(std::string entry, const OpCallbacks& callbacks);

  // The JSON answer to a command, as shardwise_ask in shardwise.h gives it.
  absl::StatusOr<std::string> Ask(std::string_view command, std::string description,
                                  std::string options = {},
                                  const AskCallbacks& callbacks = {}) const;

 private:
  explicit Service(Engine engine) : engine_(std::move(engine)) {}

  absl::Status Add(Json json, const OpCallbacks& callbacks);
  Prover& MutableProver();

  Engine engine_;
  mutable std::once_flag prover_made_;
  mutable std::optional<Prover> prover_;
};

}  // namespace shardwise

#endif  // SHARDWISE_API_SERVICE_H_
