// shardwise._native: the service, with JSON as text and tensors as bytes. _native.pyi has its
// types.
#include <cstring>
#include <exception>
#include <memory>
#include <string>
#include <utility>

#include "api/service.h"
#include "api/version.h"
#include "engine/base/status.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/string_view.h"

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

nb::list BytesOf(const SlotData& tensors) {
  nb::list all;
  for (const std::optional<Tensor>& tensor : tensors) {
    all.append(tensor ? nb::object(nb::bytearray(tensor->values().data(),
                                                 tensor->elements() * sizeof(double)))
                      : nb::none());
  }
  return all;
}

void Fill(SlotData& tensors, const nb::list& all) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]) continue;
    const auto bytes = nb::cast<nb::bytearray>(all[i]);
    if (bytes.size() != tensors[i]->elements() * sizeof(double))
      Refuse("the kernel resized a tensor");
    if (bytes.size() > 0) std::memcpy(tensors[i]->values().data(), bytes.data(), bytes.size());
  }
}

class Native {
 public:
  Native() : service_(ValueOrRaise(Service::Create())) {}

  std::string Ask(std::string_view command, std::string description, std::string options,
                  nb::handle kernel) {
    auto answer =
        service_->Ask(command, std::move(description), std::move(options), KernelOf(kernel));
    PassOnInterruption();
    return ValueOrRaise(std::move(answer));
  }

  void LoadRules(const nb::bytes& file, std::string name) {
    RaiseIfError(
        service_->LoadRules(TextInput::FromBytes({file.c_str(), file.size()}, std::move(name))));
  }

  // The caller keeps the callables alive, so that Python's collector can see who holds them.
  void Define(std::string entry, nb::handle outputs, nb::handle rule, nb::handle kernel) {
    const absl::Status status =
        service_->Define(std::move(entry), {TextOf(outputs), TextOf(rule), KernelOf(kernel)});
    PassOnInterruption();
    RaiseIfError(status);
  }

 private:
  // An exception becomes the callback's error. One such as KeyboardInterrupt also fails every later
  // callback, and is raised again when the engine has returned.
  template <typename Work>
  absl::Status Guard(Work work) {
    if (interruption_) return Invalid("interrupted");
    try {
      work();
      return absl::OkStatus();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) interruption_ = std::current_exception();
      return Invalid(nb::type_name(error.type()).c_str(), ": ", nb::str(error.value()).c_str());
    }
  }

  void PassOnInterruption() {
    if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
  }

  TextCallback TextOf(nb::handle callable) {
    if (callable.is_none()) return nullptr;
    return [this, callable](const std::string& call) -> absl::StatusOr<std::string> {
      std::string answer;
      RETURN_IF_ERROR(Guard([&] { answer = nb::str(callable(call)).c_str(); }));
      return answer;
    };
  }

  KernelFn KernelOf(nb::handle callable) {
    if (callable.is_none()) return nullptr;
    return [this, callable](const Call& call, Tensors& tensors) {
      const nb::list inputs = BytesOf(tensors.inputs());
      const nb::list outputs = BytesOf(tensors.outputs());
      const absl::Status status = Guard([&] { callable(CallText(call), inputs, outputs); });
      if (!status.ok()) Refuse(std::string(status.message()));
      Fill(tensors.inputs(), inputs);
      Fill(tensors.outputs(), outputs);
    };
  }

  std::unique_ptr<Service> service_;
  std::exception_ptr interruption_;
};

}  // namespace

void DefineModule(nb::module_& module) {
  nb::set_leak_warnings(false);
  const nb::exception<Error> error(module, "Error", PyExc_ValueError);
  module.attr("VERSION") = kVersion;
  nb::class_<Native>(module, "Service")
      .def(nb::init<>())
      .def("ask", &Native::Ask, nb::arg("command"), nb::arg("description"), nb::arg("options"),
           nb::arg("kernel").none())
      .def("load_rules", &Native::LoadRules, nb::arg("file"), nb::arg("name"))
      .def("define", &Native::Define, nb::arg("entry"), nb::arg("outputs").none(),
           nb::arg("rule").none(), nb::arg("kernel").none());
}

}  // namespace shardwise

NB_MODULE(_native, module) { shardwise::DefineModule(module); }  // NOLINT: nanobind's own names.
