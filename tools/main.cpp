// The command line of `faro`.
#include "lib/base/error.hpp"
#include "lib/base/units.hpp"
#include "lib/net/address.hpp"
#include "tools/binding.hpp"
#include "tools/commands.hpp"

#include <CLI/CLI.hpp>

namespace faro {
namespace {

constexpr int usage_status = 2;

/// The path matrix grows with the square of the ranks.
constexpr int most_ranks_shown = 1024;

CLI::Option* add_ranks(CLI::App& command, int& ranks, int most, const std::string& meaning) {
    const auto set_ranks = [&ranks, most](const std::string& text) {
        ranks = parse_int(text).value_or(0);
        if (ranks < 1 || ranks > most) {
            throw CLI::ValidationError(
                fmt::format("-n is \"{}\", but must be a whole number from 1 to {}", text, most));
        }
    };
    return command.add_option_function<std::string>("-n", set_ranks, meaning)->type_name("N");
}

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
    auto* run = app.add_subcommand("run", "Start ranks of a program on this host");
    add_ranks(*run, arguments.ranks, most_local_ranks, "The number of ranks")->required();
    run->add_flag("--keep-going", arguments.keep_going,
                  "Leave the other ranks running when one fails");
    run->add_option_function<std::string>(
           "--bind", [&arguments](const std::string& how) { arguments.bind = how == "auto"; },
           "auto (the default) gives each rank its own cores, if there are enough")
        ->check(CLI::IsMember({"auto", "none"}));
    const auto set_grace = [&arguments](const std::string& text) {
        const auto grace = text == "none" ? forever : parse_duration(text);
        if (!grace) {
            throw CLI::ValidationError(fmt::format(
                "--grace is \"{}\", but must be a time, such as 0, 90s or 2min, or none", text));
        }
        arguments.grace = *grace;
    };
    run->add_option_function<std::string>(
           "--grace", set_grace,
           fmt::format(
               "The time that ranks get to exit after SIGTERM, before SIGKILL (default: {})",
               format_duration(arguments.grace)))
        ->type_name("TIME");
    run->add_flag("-l,--label", arguments.label, "Start each line of output with its rank");
    run->add_flag_callback(
        "--no-line-buffering", [&arguments] { arguments.line_buffering = false; },
        "Let ranks buffer output that goes to a pipe or a file");
    run->footer("The program and its arguments follow: faro run -n 4 ./word_count book.txt");
    // Whatever follows the program's name is the program's, and is not parsed.
    run->prefix_command();
    return run;
}

CLI::App* add_bind(CLI::App& app) {
    return app
        .add_subcommand("bind", "Bind this rank to its cores, GPU and NIC, and run a program")
        ->footer("The program and its arguments follow: mpirun --bind-to none faro bind ./program")
        ->prefix_command();
}

CLI::App* add_topology(CLI::App& app, TopologyArguments& arguments) {
    auto* topology =
        app.add_subcommand("topology", "Show each rank's cores, NUMA node, GPU, NIC and paths");
    topology->add_option("--xml", arguments.xml_file, "Another machine, from `lstopo FILE.xml`")
        ->check(CLI::ExistingPath.description(""))
        ->type_name("FILE");
    add_ranks(*topology, arguments.ranks, most_ranks_shown,
              "The number of ranks (default: one for each GPU, or else for each core up to 8)");
    topology->add_flag("--json", arguments.json, "Write JSON");
    return topology;
}

CLI::App* add_doctor(CLI::App& app, DoctorArguments& arguments) {
    auto* doctor = app.add_subcommand("doctor", "Check this host, and its links to others");
    doctor->add_flag("--json", arguments.json, "Write JSON");
    const auto check_address = [](const std::string& text) -> std::string {
        try {
            static_cast<void>(HostPort::parse(text));
            return {};
        } catch (const Error& error) {
            return error.what();
        }
    };
    auto* listen = doctor->add_option("--listen", arguments.listen, "Wait at HOST:PORT for a peer");
    auto* peer =
        doctor->add_option("--peer", arguments.peer, "Test the link to a listening doctor");
    for (auto* option : {listen, peer}) option->type_name("ADDRESS")->check(check_address);
    listen->excludes(peer);
    doctor->footer("Under a launcher it tests the links between ranks: mpirun -np 8 faro doctor");
    return doctor;
}

/// `marked` starts at the first "--", which may be faro's or the program's own.
std::vector<std::string> program_of(const CLI::App& command, std::span<char*> marked) {
    auto program = command.remaining();
    if (!program.empty() && program.front().starts_with('-')) {
        throw CLI::ValidationError(
            fmt::format("faro {} has no option {}", command.get_name(), program.front()));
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
    auto* bind = add_bind(app);
    TopologyArguments topology_arguments;
    auto* topology = add_topology(app, topology_arguments);
    DoctorArguments doctor_arguments;
    auto* doctor = add_doctor(app, doctor_arguments);
    auto* settings = app.add_subcommand("settings", "List every setting, its value and meaning");
    auto* drop_in = app.add_subcommand("drop-in", "Print the MPI drop-in's path, for LD_PRELOAD");
    char** mark = std::find(argv, argv + argc, std::string_view("--"));
    try {
        app.parse(static_cast<int>(mark - argv), argv);
        if (*settings) return settings_command();
        if (*drop_in) return drop_in_command();
        if (*topology) return topology_command(topology_arguments);
        if (*doctor) return doctor_command(doctor_arguments);
        if (*bind) return bind_command(program_of(*bind, {mark, argv + argc}));
        if (!*run) throw CLI::CallForHelp();
        arguments.program = program_of(*run, {mark, argv + argc});
        arguments.own_words = {argv, argv + argc - arguments.program.size()};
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
