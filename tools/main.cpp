// The command line of `faro`.
#include "lib/base/error.hpp"
#include "lib/base/units.hpp"
#include "tools/commands.hpp"

#include <CLI/CLI.hpp>

namespace faro {
namespace {

constexpr int usage_status = 2;

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
    auto* run = app.add_subcommand("run", "Start ranks of a program on this host");
    const auto set_ranks = [&arguments](const std::string& text) {
        arguments.ranks = parse_int(text).value_or(0);
        if (arguments.ranks < 1) {
            throw CLI::ValidationError(
                fmt::format("-n is \"{}\", but must be a whole number from 1", text));
        }
    };
    run->add_option_function<std::string>("-n", set_ranks, "The number of ranks")
        ->type_name("N")
        ->required();
    run->add_flag("--keep-going", arguments.keep_going,
                  "Leave the other ranks running when one fails");
    run->add_option_function<std::string>(
           "--bind", [&arguments](const std::string& how) { arguments.bind = how == "auto"; },
           "auto (the default) gives each rank its own cores, if there are enough")
        ->check(CLI::IsMember({"auto", "none"}));
    run->footer("The program and its arguments follow: faro run -n 4 ./word_count book.txt");
    // Whatever follows the program's name is the program's, and is not parsed.
    run->prefix_command();
    return run;
}

/// `marked` starts at the first "--", which may be faro's or the program's own.
std::vector<std::string> program_of(const CLI::App& run, std::span<char*> marked) {
    auto program = run.remaining();
    if (!program.empty() && program.front().starts_with('-')) {
        throw CLI::ValidationError(fmt::format("faro run has no option {}", program.front()));
    }
    if (program.empty() && !marked.empty()) marked = marked.subspan(1);
    program.insert(program.end(), marked.begin(), marked.end());
    if (program.empty()) throw CLI::RequiredError("A program to run");
    return program;
}

int dispatch(int argc, char** argv) {
    CLI::App app("Collective communications: alltoallv, allgather and shuffle", "faro");
    app.set_version_flag("--version", "faro " FARO_VERSION);
    app.require_subcommand(0, 1);
    RunArguments arguments;
    auto* run = add_run(app, arguments);
    auto* settings = app.add_subcommand("settings", "List every setting, its value and meaning");
    char** mark = std::find(argv, argv + argc, std::string_view("--"));
    try {
        app.parse(static_cast<int>(mark - argv), argv);
        if (*settings) return settings_command();
        if (!*run) throw CLI::CallForHelp();
        arguments.program = program_of(*run, {mark, argv + argc});
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 && argc > 1 ? 0 : usage_status;
    }
    return run_command(arguments);
}

}  // namespace
}  // namespace faro

int main(int argc, char** argv) {
    try {
        return faro::dispatch(argc, argv);
    } catch (const std::exception& error) {
        std::cerr << "faro: " << error.what() << '\n';
        return 1;
    }
}
