#include "python/convert.h"

#include <cstring>
#include <optional>
#include <string>

#include "engine/wire/encode.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/string_view.h"

namespace shardwise {
namespace {

namespace nb = nanobind;

nb::list ListOf(const IntList& integers) {
  nb::list list;
  for (const int64_t integer : integers) list.append(integer);
  return list;
}

nb::object ToPython(const Value& value, nb::handle tensor_class) {
  if (const auto* tensor = value.If<TensorSpec>()) {
    return tensor_class(nb::tuple(ListOf(tensor->shape)), ToString(tensor->dtype));
  }
  if (const auto* flag = value.If<bool>()) return nb::cast(*flag);
  if (const auto* integer = value.If<int64_t>()) return nb::cast(*integer);
  if (const auto* real = value.If<double>()) return nb::cast(*real);
  if (const auto* text = value.If<std::string>()) return nb::cast(*text);
  if (const auto* dtype = value.If<DType>()) return nb::cast(ToString(*dtype));
  if (const auto* integers = value.If<IntList>()) return ListOf(*integers);
  if (value.is_none()) return nb::none();
  nb::list list;
  for (const Value& entry : *value.If<Value::List>()) list.append(ToPython(entry, tensor_class));
  return list;
}

}  // namespace

nb::object ToPython(const Call& call) {
  const nb::module_ classes = nb::module_::import_("shardwise._call");
  const nb::object tensor_class = classes.attr("TensorSpec");
  const Schema& schema = call.op().origin().schema;
  const nb::dict arguments;
  for (const Parameter& parameter : schema.arguments) {
    const int position = call.schema().Find(parameter.name);
    if (position < 0) continue;
    arguments[parameter.name.c_str()] = ToPython(call.Argument(position), tensor_class);
  }
  nb::list outputs;
  for (const Slot& output : call.outputs()) {
    outputs.append(output ? ToPython(*output, tensor_class) : nb::none());
  }
  return classes.attr("Call")(FullName(call.op()), ToString(schema), arguments, nb::tuple(outputs));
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

}  // namespace shardwise
