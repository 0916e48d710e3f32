// Service::Ask: each ability by its name, with its description, options and answer as JSON text.
#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "api/json/answers.h"
#include "api/json/options.h"
#include "api/json/questions.h"
#include "api/service.h"
#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/json/reader.h"

namespace shardwise {
namespace {

using Text = absl::StatusOr<std::string>;

constexpr Option kRender = {.key = "render"};

struct Question {
  const Service& service;
  std::string description;
  std::string options;
  const AskCallbacks& callbacks;

  absl::Status Read(const BoundOptions& bound) {
    return Within("options", ReadOptions(std::move(options), bound));
  }

  // `answer` is given the description.
  template <typename Answerer>
  Text Reply(const BoundOptions& bound, Answerer answer) {
    RETURN_IF_ERROR(Read(bound));
    JsonDocument document;
    RETURN_IF_ERROR(JsonReader::ReadOne(TextInput::FromBytes(std::move(description)), document));
    const auto answered = answer(document.root());
    if (!answered.ok()) return answered.status();
    std::string text;
    WriteAnswer(document.root(), *answered, text);
    return text;
  }
};

struct Explained {
  ExplainAnswer answer;
  bool is_rendered = false;
};

void WriteMembers(const Explained& explained, JsonWriter& out) {
  WriteMembers(explained.answer, out);
  if (explained.is_rendered) WriteRenderings(explained.answer, out);
}

Text AskOps(Question& question) {
  OpsSettings settings;
  RETURN_IF_ERROR(question.Read(OptionsOf(settings)));
  ASSIGN_OR_RETURN(const OpsAnswer ops, AnswerOps(question.service.engine(), settings));
  std::string text;
  JsonWriter out(text);
  out.List(ops, [&](const Op* op) {
    WriteMembers(*op, out.BeginObject());
    out.EndObject();
  });
  return text;
}

Text AskStrategies(Question& question) {
  StrategiesSettings settings;
  return question.Reply(OptionsOf(settings), [&](Json json) {
    return AnswerStrategies(question.service.engine(), json, settings);
  });
}

Text AskSolve(Question& question) {
  SolveSettings settings;
  return question.Reply(OptionsOf(settings), [&](Json json) {
    return AnswerSolve(question.service.engine(), json, settings);
  });
}

Text AskReshard(Question& question) {
  ReshardSettings settings;
  return question.Reply(OptionsOf(settings),
                        [&](Json json) { return AnswerReshard(json, settings); });
}

Text AskExplain(Question& question) {
  ExplainSettings settings;
  bool renders = false;
  BoundOptions options = OptionsOf(settings);
  options.push_back(Switch(kRender, renders));
  return question.Reply(options, [&](Json json) -> absl::StatusOr<Explained> {
    ASSIGN_OR_RETURN(ExplainAnswer answer,
                     AnswerExplain(question.service.engine(), json, settings));
    return Explained{std::move(answer), renders};
  });
}

Text AskShow(Question& question) {
  ShowSettings settings;
  return question.Reply(OptionsOf(settings), [&](Json json) {
    return AnswerShow(question.service.engine(), json, settings);
  });
}

Text AskPlan(Question& question) {
  PlanSettings settings = {.on_progress = question.callbacks.on_progress};
  return question.Reply(OptionsOf(settings), [&](Json json) {
    return AnswerPlan(question.service.engine(), json, settings);
  });
}

Text AskValidate(Question& question) {
  ValidateSettings settings = {.kernel = question.callbacks.kernel,
                               .plan = {.on_progress = question.callbacks.on_progress}};
  return question.Reply(OptionsOf(settings), [&](Json json) {
    return AnswerValidate(question.service.prover(), json, settings);
  });
}

Text AskValidateAll(Question& question) {
  ValidateAllOptions settings;
  RETURN_IF_ERROR(question.Read(OptionsOf(settings)));
  ASSIGN_OR_RETURN(const std::vector<OpReport> reports,
                   question.service.prover().ValidateAll(settings));
  std::string text;
  JsonWriter out(text);
  out.List(reports, [&](const OpReport& report) {
    WriteMembers(report, out.BeginObject());
    out.EndObject();
  });
  return text;
}

Text AskDiscover(Question& question) {
  DiscoverSettings settings = {.kernel = question.callbacks.kernel};
  return question.Reply(OptionsOf(settings), [&](Json json) {
    return AnswerDiscover(question.service.prover(), json, settings);
  });
}

struct Ability {
  std::string_view name;
  Text (*ask)(Question&);
};

constexpr auto kAbilities = std::to_array<Ability>({
    {"ops", AskOps},
    {"strategies", AskStrategies},
    {"solve", AskSolve},
    {"reshard", AskReshard},
    {"explain", AskExplain},
    {"show", AskShow},
    {"plan", AskPlan},
    {"validate", AskValidate},
    {"validate_all", AskValidateAll},
    {"discover", AskDiscover},
});

}  // namespace

Text Service::Ask(std::string_view command, std::string description, std::string options,
                  const AskCallbacks& callbacks) const {
  if (const auto* found = std::ranges::find(kAbilities, command, &Ability::name);
      found != kAbilities.end()) {
    Question question = {*this, std::move(description), std::move(options), callbacks};
    return found->ask(question);
  }
  std::array<std::string_view, kAbilities.size()> names;
  std::ranges::transform(kAbilities, names.begin(), &Ability::name);
  return Invalid("unknown command ", Quoted(command), DidYouMean(command, names));
}

}  // namespace shardwise
