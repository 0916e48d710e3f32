#include "api/shardwise.h"

#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "api/service.h"
#include "api/version.h"
#include "engine/base/status.h"

// NOLINTBEGIN(readability-identifier-naming): the names are C's.
struct shardwise_engine {
  std::unique_ptr<shardwise::Service> service;
};

struct shardwise_reply {
  std::string text;
  bool is_lost = false;  // There was no memory for it.
};
// NOLINTEND(readability-identifier-naming)

namespace shardwise {
namespace {

using Response = absl::StatusOr<std::string>;

Response NoMessage(const absl::Status& status) {
  if (!status.ok()) return status;
  return std::string();
}

// Runs `work`, hands its text or its error to the caller, and lets no exception out.
template <typename Work>
shardwise_status Deliver(char** message, Work work) noexcept {
  if (message != nullptr) *message = nullptr;
  try {
    const Response outcome = work();
    const std::string text = outcome.ok() ? *outcome : std::string(outcome.status().message());
    if (message != nullptr && !text.empty()) {
      *message = strdup(text.c_str());
      if (*message == nullptr) return SHARDWISE_OUT_OF_MEMORY;
    }
    if (absl::IsCancelled(outcome.status())) return SHARDWISE_CANCELLED;
    return outcome.ok() ? SHARDWISE_OK : SHARDWISE_BAD_INPUT;
  } catch (const std::bad_alloc&) {
    return SHARDWISE_OUT_OF_MEMORY;
  } catch (...) {
    if (message != nullptr) *message = strdup("a callback threw an exception");
    return SHARDWISE_BAD_INPUT;
  }
}

std::string OrEmpty(const char* text) { return text != nullptr ? text : ""; }

Response Outcome(int code, shardwise_reply& reply) {
  if (reply.is_lost) return Invalid("there was no memory for the callback's reply");
  if (code == 0) return std::move(reply.text);
  return Invalid(reply.text.empty() ? absl::StrCat("the callback returned ", code) : reply.text);
}

TextCallback Adapt(shardwise_text_callback callback, void* context) {
  if (callback == nullptr) return nullptr;
  return [callback, context](const Call& call, const std::string& more) {
    std::string question = CallText(call);
    if (!more.empty()) question.replace(question.size() - 1, 1, "," + more.substr(1));
    shardwise_reply reply;
    return Outcome(callback(context, question.c_str(), &reply), reply);
  };
}

std::vector<shardwise_tensor> ViewsOf(SlotData& tensors) {
  std::vector<shardwise_tensor> views;
  for (std::optional<Tensor>& tensor : tensors) {
    shardwise_tensor& view = views.emplace_back(shardwise_tensor{.dims = -1});
    if (!tensor) continue;
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a string literal.
    view = {tensor->dims(), tensor->shape().data(), ToString(tensor->dtype()).data(),
            tensor->values().data(), tensor->values().size()};
  }
  return views;
}

KernelFn Adapt(shardwise_kernel kernel, void* context) {
  if (kernel == nullptr) return nullptr;
  return [kernel, context](const Call& call, Tensors& tensors) {
    const std::vector<shardwise_tensor> inputs = ViewsOf(tensors.inputs());
    const std::vector<shardwise_tensor> outputs = ViewsOf(tensors.outputs());
    shardwise_reply reply;
    const int code = kernel(context, CallText(call).c_str(), inputs.data(), inputs.size(),
                            outputs.data(), outputs.size(), &reply);
    if (const Response outcome = Outcome(code, reply); !outcome.ok()) {
      Refuse(std::string(outcome.status().message()));
    }
  };
}

ProgressFn Adapt(shardwise_progress_callback callback, void* context) {
  if (callback == nullptr) return nullptr;
  return [callback, context](const PlanProgress& now) {
    const shardwise_progress progress = {now.elapsed_seconds,
                                         now.cost.value_or(std::numeric_limits<double>::infinity()),
                                         now.lower_bound};
    const int wish = callback(context, &progress);
    if (wish == SHARDWISE_CONTINUE) return PlanControl::kContinue;
    return wish == SHARDWISE_STOP ? PlanControl::kStop : PlanControl::kCancel;
  };
}

}  // namespace
}  // namespace shardwise

using ::shardwise::Adapt;
using ::shardwise::Deliver;
using ::shardwise::Invalid;
using ::shardwise::NoMessage;
using ::shardwise::OrEmpty;
using ::shardwise::Response;

int shardwise_abi_version() { return SHARDWISE_ABI_VERSION; }

// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a string literal.
const char* shardwise_version() { return shardwise::kVersion.data(); }

void shardwise_free(char* message) { std::free(message); }

shardwise_status shardwise_create(int abi_version, shardwise_engine** engine, char** message) {
  return Deliver(message, [&]() -> Response {
    if (engine == nullptr) return Invalid("there is no place for the engine: it is NULL");
    *engine = nullptr;
    if (abi_version != SHARDWISE_ABI_VERSION) {
      return Invalid("the program was built for ABI version ", abi_version,
                     ", and this library has ", SHARDWISE_ABI_VERSION);
    }
    ASSIGN_OR_RETURN(std::unique_ptr<shardwise::Service> service, shardwise::Service::Create());
    *engine = new shardwise_engine{std::move(service)};
    return "";
  });
}

void shardwise_destroy(shardwise_engine* engine) { delete engine; }

shardwise_status shardwise_ask(const shardwise_engine* engine, const char* command,
                               const char* description, const char* options, char** message) {
  return shardwise_ask_with_progress(engine, command, description, options, nullptr, nullptr,
                                     message);
}

shardwise_status shardwise_ask_with_progress(const shardwise_engine* engine, const char* command,
                                             const char* description, const char* options,
                                             shardwise_progress_callback on_progress, void* context,
                                             char** message) {
  return Deliver(message, [&]() -> Response {
    if (engine == nullptr) return Invalid("the engine is NULL");
    return engine->service->Ask(OrEmpty(command), OrEmpty(description), OrEmpty(options),
                                {.on_progress = Adapt(on_progress, context)});
  });
}

void shardwise_clear_cache(const shardwise_engine* engine) {
  if (engine != nullptr) engine->service->engine().ClearCache();
}

shardwise_status shardwise_load_rules(shardwise_engine* engine, const char* rules, char** message) {
  return Deliver(message, [&]() -> Response {
    if (engine == nullptr) return Invalid("the engine is NULL");
    return NoMessage(engine->service->LoadRules(shardwise::TextInput::FromBytes(OrEmpty(rules))));
  });
}

void shardwise_set_reply(shardwise_reply* reply, const char* text) {
  if (reply == nullptr) return;
  try {
    reply->text = OrEmpty(text);
  } catch (const std::bad_alloc&) {
    reply->is_lost = true;
  }
}

shardwise_status shardwise_define(shardwise_engine* engine, const char* entry,
                                  const shardwise_callbacks* callbacks, char** message) {
  return Deliver(message, [&]() -> Response {
    if (engine == nullptr) return Invalid("the engine is NULL");
    const auto [context, outputs, rule, kernel] =
        callbacks != nullptr ? *callbacks : shardwise_callbacks{};
    return NoMessage(engine->service->Define(
        OrEmpty(entry), {Adapt(outputs, context), Adapt(rule, context), Adapt(kernel, context)}));
  });
}
