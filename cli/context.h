// What every command works with.
#ifndef SHARDWISE_CLI_CONTEXT_H_
#define SHARDWISE_CLI_CONTEXT_H_

#include <unistd.h>

#include "absl/status/status.h"
#include "api/service.h"
#include "cli/output.h"

namespace shardwise::cli {

struct Streams {
  Output out{STDOUT_FILENO};
  Output err{STDERR_FILENO};

  // Prints an error, after the answers that came before it.
  void Complain(const absl::Status& error) {
    out.Flush();
    err.Text("error: ", Style::kBad).Line(error.message());
    err.Flush();
  }
};

class Context {
 public:
  Context(const Service& service, Streams& streams) : service_(service), streams_(streams) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Engine& engine() const { return service_.engine(); }
  const Prover& prover() const { return service_.prover(); }

  Output& out() { return streams_.out; }
  Output& err() { return streams_.err; }
  void Complain(const absl::Status& error) { streams_.Complain(error); }

 private:
  const Service& service_;
  Streams& streams_;
};

}  // namespace shardwise::cli

#endif  // SHARDWISE_CLI_CONTEXT_H_
