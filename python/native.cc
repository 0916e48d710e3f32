// shardwise._native: the service, with descriptions and answers as JSON text. _native.pyi has its
// types.
//
// The GIL is the only lock, so a fork leaves none held. A short question keeps it. A long one lets
// it go and keeps its service alive, which is then never changed: ops are added to a new one.
#include <array>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "api/service.h"
#include "api/version.h"
#include "engine/base/status.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/string_view.h"
#include "python/convert.h"
#include "python/plain.h"
#include "python/reference.h"

namespace shardwise {
namespace {

namespace nb = nanobind;

// Python sees it as shardwise.Error.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void RaiseIfError(const absl::Status& status) {
  if (!status.ok()) throw Error(std::string(status.message()));
}

template <typename T>
T ValueOrRaise(absl::StatusOr<T> result) {
  RaiseIfError(result.status());
  return *std::move(result);
}

// A question that this thread is in the middle of. A callback may ask another.
class OpenQuestion {
 public:
  explicit OpenQuestion(const void* engine)
      : engine_(engine), outer_(std::exchange(innermost, this)) {}
  OpenQuestion(const OpenQuestion&) = delete;
  OpenQuestion& operator=(const OpenQuestion&) = delete;
  ~OpenQuestion() { innermost = outer_; }

  static bool IsAnyOf(const void* engine) {
    const OpenQuestion* question = innermost;
    while (question != nullptr && question->engine_ != engine) question = question->outer_;
    return question != nullptr;
  }

  // Runs Python code, on any thread. An exception becomes an error. One that is no `expected`, such
  // as KeyboardInterrupt, also fails this thread's later callbacks, and PassOn raises it again.
  template <typename Work>
  static absl::Status Run(Work work, nb::handle expected = PyExc_Exception) {
    if (innermost != nullptr && innermost->interruption_) return Invalid("interrupted");
    const nb::gil_scoped_acquire gil;
    try {
      work();
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      if (innermost != nullptr && !(expected.is_valid() && error.matches(expected))) {
        innermost->interruption_ = std::current_exception();
      }
      return Invalid(nb::type_name(error.type()).c_str(), ": ", nb::str(error.value()).c_str());
    }
  }

  void PassOn() const {
    if (interruption_) std::rethrow_exception(interruption_);
  }

 private:
  static inline thread_local OpenQuestion* innermost = nullptr;

  const void* engine_;
  OpenQuestion* outer_;
  std::exception_ptr interruption_;
};

// These three borrow the callable. Its owner is in Python, where the collector can see it.

TextCallback TextOf(nb::handle callable) {
  if (callable.is_none()) return nullptr;
  return [callable](const Call& call, const std::string& more) -> absl::StatusOr<std::string> {
    std::string answer;
    RETURN_IF_ERROR(
        OpenQuestion::Run([&] { answer = nb::str(callable(ToPython(call), more)).c_str(); }));
    return answer;
  };
}

KernelFn KernelOf(nb::handle callable) {
  if (callable.is_none()) return nullptr;
  return [callable](const Call& call, Tensors& tensors) {
    const absl::Status status = OpenQuestion::Run([&] {
      const nb::list inputs = BytesOf(tensors.inputs());
      const nb::list outputs = BytesOf(tensors.outputs());
      callable(ToPython(call), inputs, outputs);
      Fill(tensors.inputs(), inputs);
      Fill(tensors.outputs(), outputs);
    });
    if (!status.ok()) Refuse(std::string(status.message()));
  };
}

// Whatever it raises, or a signal's handler does, reaches the caller as it is.
ProgressFn ProgressOf(nb::handle callable) {
  if (callable.is_none()) return nullptr;
  return [callable](const PlanProgress& now) {
    bool stops = false;
    const auto report = [&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      stops = nb::cast<bool>(callable(now.elapsed_seconds, now.cost, now.lower_bound));
    };
    if (!OpenQuestion::Run(report, /*expected=*/{}).ok()) return PlanControl::kCancel;
    return stops ? PlanControl::kStop : PlanControl::kContinue;
  };
}

class Native {
 public:
  // For the commands that search or simulate. None of them uses the cache, which has locks.
  std::string AskAtLength(std::string_view command, std::string description, std::string options,
                          nb::handle kernel, nb::handle on_progress) {
    const OpenQuestion question(this);
    const std::shared_ptr<const Service> service = Current();
    service->prover();  // A fork must not find it, or the registry, half made.
    const AskCallbacks callbacks = {KernelOf(kernel), ProgressOf(on_progress)};
    absl::StatusOr<std::string> answer;
    {
      const nb::gil_scoped_release others_may_run;
      answer = service->Ask(command, std::move(description), std::move(options), callbacks);
    }
    question.PassOn();
    return ValueOrRaise(std::move(answer));
  }

  // For the other commands. Getting the GIL back from a busy thread takes longer than most do.
  nb::object Ask(std::string_view command, nb::handle description, const nb::dict& options) {
    std::string asked = TextOfPlain(description);
    std::string settings = options.empty() ? "" : TextOfPlain(options);
    std::string key = absl::StrCat(command, settings, " ", asked);
    if (const auto known = answers_.find(key); known != answers_.end()) {
      return PlainOf(*std::shared_ptr(known->second));
    }
    const OpenQuestion question(this);
    const std::shared_ptr<const Service> service = Current();
    const size_t changes = changes_.size();
    auto answer = service->Ask(command, std::move(asked), std::move(settings));
    question.PassOn();
    const std::string text = ValueOrRaise(std::move(answer));
    // Most questions never come again, and a cluster's file may change.
    const size_t hash = std::hash<std::string>()(key);
    if (std::exchange(asked_once_[hash % asked_once_.size()], hash) == hash &&
        changes == changes_.size() && !absl::StrContains(key, R"("cluster":")")) {
      Remember(std::move(key), std::make_shared<const std::string>(text));
    }
    return PlainOf(text);
  }

  // A function of reference.h. It too keeps the GIL.
  template <auto Function, typename... Args>
  auto Refer(Args... args) {
    const OpenQuestion question(this);
    const std::shared_ptr<const Service> service = Current();
    auto answer = Function(*service, std::forward<Args>(args)...);
    question.PassOn();
    return ValueOrRaise(std::move(answer));
  }

  void LoadRules(const nb::bytes& file, const std::string& name) {
    Apply([text = std::string(file.c_str(), file.size()), name](Service& service) {
      return service.LoadRules(TextInput::FromBytes(text, name));
    });
  }

  void Define(const std::string& entry, nb::handle outputs, nb::handle rule, nb::handle kernel) {
    const OpCallbacks callbacks = {TextOf(outputs), TextOf(rule), KernelOf(kernel)};
    Apply([entry, callbacks](Service& service) { return service.Define(entry, callbacks); });
  }

  void ClearCache() {
    ForgetAnswers();
    Current()->engine().ClearCache();
  }

 private:
  // It runs no Python code, so no other thread sees it half done.
  using Change = std::function<absl::Status(Service&)>;

  static constexpr size_t kMostRememberedBytes = size_t{1} << 20;

  void Remember(std::string question, std::shared_ptr<const std::string> answer) {
    const size_t bytes = question.size() + answer->size();
    if (remembered_bytes_ + bytes > kMostRememberedBytes) return ForgetAnswers();
    remembered_bytes_ += bytes;
    answers_.emplace(std::move(question), std::move(answer));
  }

  void ForgetAnswers() {
    answers_.clear();
    remembered_bytes_ = 0;
  }

  const std::shared_ptr<Service>& Current() {
    if (service_ != nullptr) return service_;
    service_ = ValueOrRaise(Service::Create());
    // One that failed has been reported, and may have added some of its ops.
    for (const Change& change : changes_) change(*service_).IgnoreError();
    return service_;
  }

  void Apply(Change change) {
    if (OpenQuestion::IsAnyOf(this)) {
      throw Error("a rule or a kernel cannot add ops to the engine that is running it");
    }
    ForgetAnswers();
    if (service_.use_count() > 1) service_ = nullptr;
    Service& service = *Current();
    RaiseIfError(changes_.emplace_back(std::move(change))(service));
  }

  std::shared_ptr<Service> service_;  // Made when it is first needed.
  std::vector<Change> changes_;
  // By the text of the question. Shared, since making objects of one may run any Python code.
  std::unordered_map<std::string, std::shared_ptr<const std::string>> answers_;
  size_t remembered_bytes_ = 0;
  std::array<size_t, 4096> asked_once_ = {};  // Hashes.
};

}  // namespace

void DefineModule(nb::module_& module) {
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error", PyExc_ValueError);
  module.attr("VERSION") = kVersion;
  nb::class_<Native>(module, "Service")
      .def(nb::init<>())
      .def("ask", &Native::Ask, nb::arg("command"), nb::arg("description").none(),
           nb::arg("options"))
      .def("ask_at_length", &Native::AskAtLength, nb::arg("command"), nb::arg("description"),
           nb::arg("options"), nb::arg("kernel").none(), nb::arg("on_progress").none())
      .def("samples", &Native::Refer<SamplesOf, std::string_view>, nb::arg("op"))
      .def("rows", &Native::Refer<RowsOf, std::string>, nb::arg("description"))
      .def("draw", &Native::Refer<DrawFor, std::string, uint64_t>, nb::arg("description"),
           nb::arg("seed"))
      .def("run", &Native::Refer<RunOn, std::string, const nb::list&>, nb::arg("description"),
           nb::arg("inputs"))
      .def("clear_cache", &Native::ClearCache)
      .def("load_rules", &Native::LoadRules, nb::arg("file"), nb::arg("name"))
      .def("define", &Native::Define, nb::arg("entry"), nb::arg("outputs").none(),
           nb::arg("rule").none(), nb::arg("kernel").none());
}

}  // namespace shardwise

NB_MODULE(_native, module) { shardwise::DefineModule(module); }  // NOLINT: nanobind's own names.
