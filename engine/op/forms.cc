#include "engine/op/forms.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise {
namespace {

constexpr std::string_view kForeach = "_foreach_";

Schema InPlace(Schema schema) {
  schema.arguments[0].alias = "a!";
  schema.results = {{.type_name = "Tensor", .alias = "a!"}};
  return schema;
}

Schema WithOut(Schema schema) {
  for (int i = 0; i < schema.results.size(); ++i) {
    Parameter& result = schema.results[i];
    result.alias = {static_cast<char>('a' + i), '!'};
    Parameter out = result;
    out.is_keyword_only = true;
    if (out.name.empty()) out.name = schema.results.size() == 1 ? "out" : absl::StrCat("out", i);
    schema.arguments.push_back(std::move(out));
  }
  return schema;
}

Schema OverLists(Schema schema) {
  for (Parameter& argument : schema.arguments) argument.is_list |= argument.is_tensor();
  schema.results = {{.type_name = "Tensor", .is_list = true}};
  return schema;
}

// An in-place form over lists has the arguments of the functional one, where that came before it.
Schema InPlaceOverLists(std::string_view name, std::string_view overload, const Op& base,
                        const DerivedForms& earlier) {
  Schema schema = OverLists(base.schema);
  for (const std::unique_ptr<Op>& form : earlier.named) {
    if (form->schema.name + "_" == name && form->schema.overload == overload) schema = form->schema;
  }
  schema.arguments[0].alias = "a!";
  schema.results.clear();
  return schema;
}

Schema SchemaForName(std::string_view text, const Op& base, const DerivedForms& earlier) {
  const size_t dot = std::min(text.find('.'), text.size());
  const std::string_view name = text.substr(0, dot);
  const std::string_view overload = text.substr(std::min(dot + 1, text.size()));
  Schema schema;
  if (name.starts_with(kForeach)) {
    schema = name.ends_with('_') ? InPlaceOverLists(name, overload, base, earlier)
                                 : OverLists(base.schema);
  } else {
    schema = name == base.schema.name ? WithOut(base.schema) : InPlace(base.schema);
    // The out form of a backward op names its buffer as it is named itself.
    if (overload == "grad_input") schema.arguments.back().name = overload;
  }
  schema.name = name;
  schema.overload = overload;
  return schema;
}

absl::StatusOr<Form> FormOf(const Schema& schema, const Schema& base) {
  const std::vector<Parameter>& arguments = schema.arguments;
  for (int i = 0; i < std::min(arguments.size(), base.arguments.size()); ++i) {
    if (!arguments[i].is_tensor() || !arguments[i].is_list || base.arguments[i].is_list) continue;
    if (arguments.size() > base.arguments.size()) return Invalid("has more arguments than its op");
    if (!schema.results.empty() && base.results.size() != 1) {
      return Invalid("returns a list, which needs an op with one result");
    }
    return Form::kEntrywise;
  }
  if (schema.results.size() != base.results.size()) return Invalid("has other results than its op");
  if (!arguments.empty() && arguments.back().is_out()) return Form::kOut;
  if (!arguments.empty() && arguments[0].is_written()) return Form::kInPlace;
  return Invalid("is no in-place, out or list form");
}

absl::Status Derive(std::string_view text, const Op& base, DerivedForms& forms) {
  if (base.schema.arguments.empty() || base.schema.results.size() > 'z' - 'a') {
    return Invalid("cannot be derived from this schema");
  }
  auto form = std::make_unique<Op>();
  if (absl::StrContains(text, '(')) {
    ASSIGN_OR_RETURN(form->schema, ParseSchema(text));
    if (form->schema.space.empty()) form->schema.space = base.schema.space;
  } else {
    form->schema = SchemaForName(text, base, forms);
  }
  ASSIGN_OR_RETURN(form->form, FormOf(form->schema, base.schema));
  form->base = &base;
  if (form->form == Form::kEntrywise && form->schema.arguments[0].is_written() &&
      !base.schema.arguments[0].is_written()) {
    if (forms.entry_in_place == nullptr) {
      forms.entry_in_place = std::make_unique<Op>(Op{.name = base.schema.name + "_",
                                                     .schema = InPlace(base.schema),
                                                     .form = Form::kInPlace,
                                                     .base = &base});
    }
    form->base = forms.entry_in_place.get();
  }
  forms.named.push_back(std::move(form));
  return absl::OkStatus();
}

}  // namespace

int PositionInBase(const Schema& form, const Schema& base, int position) {
  const int named = base.Find(form.arguments[position].name);
  return named >= 0 && base.arguments[named].is_keyword_only ? named : position;
}

absl::StatusOr<DerivedForms> DeriveForms(const Op& base) {
  DerivedForms forms;
  for (const std::string& text : base.own_def.forms) {
    const absl::Status status = Derive(text, base, forms);
    if (!status.ok()) return Within(absl::StrCat("form ", Quoted(text)), status);
  }
  return forms;
}

}  // namespace shardwise
