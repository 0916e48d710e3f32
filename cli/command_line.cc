// The only file that sees CLI11.
#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/base/status.h"
#include "engine/base/text.h"

namespace shardwise::cli {
namespace {

constexpr int kHelpColumn = 26;
constexpr int kHelpWidth = 100;

std::string Invocations(const Command& command, absl::Span<const std::string_view> endings) {
  std::string text;
  for (const std::string_view ending : endings) {
    absl::StrAppend(&text, "\n  shardwise ", command.name, " ", ending);
  }
  return text;
}

// Operands are left over rather than declared, or CLI11 would split "[2,4]" into two.
void Declare(const Command& command, CLI::App& app) {
  CLI::App& parser = *app.add_subcommand(std::string(command.name), std::string(command.summary));
  parser.group("COMMANDS");
  parser.usage("USAGE:" + Invocations(command, command.usages));
  parser.footer("EXAMPLES:" + Invocations(command, command.examples));
  for (const Flag& flag : command.flags) {
    const std::string name(flag.name);
    const std::string help(flag.help);
    if (flag.value.empty()) {
      parser.add_flag(name, help)->disable_flag_override();
      continue;
    }
    parser.add_option(name, CLI::callback_t(), help)
        ->type_name(std::string(flag.value))
        ->take_all();
  }
}

absl::Status Unknown(std::string_view kind, std::string_view word,
                     absl::Span<const std::string_view> known, std::string_view command) {
  const std::string hint = DidYouMean(word.substr(0, word.find('=')), known);
  return Invalid("unknown ", kind, " ", Quoted(word),
                 hint.empty() ? absl::StrCat("; see '", command, " --help'") : hint);
}

bool LooksLikeFlag(std::string_view word) {
  double number = 0;
  return word.size() > 1 && word[0] == '-' &&
         !absl::SimpleAtod(word.substr(0, word.find(',')), &number);
}

absl::StatusOr<Arguments> Collect(const Command& command, const CLI::App& parser,
                                  absl::Span<const char* const> after_dashes) {
  Arguments arguments = {.operands = parser.remaining()};
  std::vector<std::string_view> names;
  for (const Flag& flag : command.flags) {
    names.push_back(flag.name);
    const CLI::Option& option = *parser.get_option(std::string(flag.name));
    if (option.count() == 0) continue;
    if (option.count() > 1 && !flag.value.empty() && !flag.may_repeat) {
      return Invalid(flag.name, " is given twice");
    }
    arguments.flags[flag.name] = option.results();
    if (flag.access == Access::kNone) continue;
    for (const std::string& path : option.results())
      arguments.files.push_back({flag.name, flag.access, path});
  }
  for (const std::string& operand : arguments.operands) {
    if (!LooksLikeFlag(operand)) continue;
    return Unknown("option", operand, names, absl::StrCat("shardwise ", command.name));
  }
  arguments.operands.insert(arguments.operands.end(), after_dashes.begin(), after_dashes.end());
  return arguments;
}

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(int argc, const char* const* argv,
                                            absl::Span<const Command> commands,
                                            std::string_view version) {
  CLI::App app("Finds and proves the sharding strategies of tensor ops.", "shardwise");
  app.allow_extras()->require_subcommand(0, 1);
  app.usage("USAGE:\n  shardwise COMMAND [OPTIONS] ...");
  app.footer(
      "'shardwise COMMAND --help' gives a command's options and examples.\n"
      "The exit status is 0 if all is fine, 1 if a check failed, and 2 for bad input or usage.");
  app.set_help_flag("-h,--help", "Print this help");
  app.set_version_flag("--version", absl::StrCat("shardwise ", version), "Print the version");
  app.get_formatter()->column_width(kHelpColumn);
  app.get_formatter()->right_column_width(kHelpWidth - kHelpColumn);
  app.get_formatter()->enable_footer_formatting(false);
  std::vector<std::string_view> names;
  for (const Command& command : commands) {
    Declare(command, app);
    names.push_back(command.name);
  }

  const auto* dashes = std::find(argv, argv + argc, std::string_view("--"));
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::CallForHelp&) {
    return Invocation{.text = app.help()};
  } catch (const CLI::CallForVersion& call) {
    return Invocation{.text = absl::StrCat(call.what(), "\n")};
  } catch (const CLI::ArgumentMismatch& error) {
    const std::string_view message = error.what();
    if (!message.ends_with("missing")) return Invalid(message);
    return Invalid(message.substr(0, message.find(':')), " needs a value");
  } catch (const CLI::ParseError& error) {
    return Invalid(error.what());
  }
  if (const std::vector<std::string> extras = app.remaining(); !extras.empty()) {
    if (extras[0] == "help") return Invocation{.text = app.help()};
    if (!LooksLikeFlag(extras[0])) return Unknown("command", extras[0], names, "shardwise");
    return Invalid("the option ", Quoted(extras[0]),
                   " must follow a command; see 'shardwise --help'");
  }
  for (const Command& command : commands) {
    const CLI::App& parser = *app.get_subcommand(std::string(command.name));
    if (!parser.parsed()) continue;
    const auto after_dashes = absl::MakeConstSpan(std::min(dashes + 1, argv + argc), argv + argc);
    ASSIGN_OR_RETURN(Arguments arguments, Collect(command, parser, after_dashes));
    return Invocation{.command = &command, .arguments = std::move(arguments)};
  }
  return Invalid("a command is needed; see 'shardwise --help'");
}

}  // namespace shardwise::cli
