// What every command works with.
#ifndef SHARDWISE_CLI_CONTEXT_H_
#define SHARDWISE_CLI_CONTEXT_H_

#include <unistd.h>

#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "api/engine.h"
#include "api/prover.h"
#include "cli/output.h"

namespace shardwise::cli {

struct Streams {
  Output out{STDOUT_FILENO};
  Output err{STDERR_FILENO};

  // Prints an error, after the answers that came before it.
  void Complain(const absl::Status& error) {
    out.Flush();
    err.Text("error: ", Style::kBad).Line(error.message()).Flush();
  }
};

class Context {
 public:
  Context(Engine engine, Streams& streams) : engine_(std::move(engine)), streams_(streams) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Engine& engine() const { return engine_; }
  // The first use registers the kernels.
  const Prover& prover() { return prover_ ? *prover_ : prover_.emplace(engine_); }

  Output& out() { return streams_.out; }
  Output& err() { return streams_.err; }
  void Complain(const absl::Status& error) { streams_.Complain(error); }

 private:
  Engine engine_;
  std::optional<Prover> prover_;
  Streams& streams_;
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_CONTEXT_H_
