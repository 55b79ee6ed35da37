"""Decides whether another program may start: whether anything here would keep it from doing harm."""

from __future__ import annotations

import os
import re
import shutil
import zipfile
from collections.abc import Mapping

from . import file_commands, overlay, policy, real, shell
from .state import state


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


SHELLS = _names("sh bash dash zsh ksh ash")
_READ_ONLY = _names("""
    : [ [[ arch basename break bzcat cat cd chcp cls color continue cut date declare df dir dirname du echo egrep exit
    export false fc-list ffprobe file findstr for free getconf goto grep head hostname id kill local locale ls
    lsb_release lsblk lscpu lspci md5sum module nproc nvidia-smi pause pgrep popd printenv printf ps pushd pwd read
    readlink realpath rem return rocm-smi rocminfo scontrol seq set setlocal sha1sum sha256sum shift shopt sleep
    squeue stat sw_vers sysctl system_profiler tail tasklist test title tput tr true type ulimit umask uname unset
    uptime ver wait wc where which whoami wmic xzcat zcat zstdcat
""")
#: Read-only unless they are given one of these.
_WRITING_OPTIONS = {
    "find": "-delete|-exec.*|-ok.*|-fprint.*|-fls",
    "sort": "-[a-zA-Z]*o.*|--output.*",
    "sed": "-[a-zA-Z]*i.*|--in-place.*",
    "awk": r".*(printf?\b[^;}]*[>|]|system|getline).*|-i",
    "curl": "-[a-zA-Z]*[oODc].*|--output.*|--remote-name.*",
    "ldconfig": "(?!-p$).*",
}
_READING_GIT = _names(
    "cat-file check-ignore describe diff log ls-files name-rev rev-list rev-parse show status version"
)
#: These start the rest of their line.
_WRAPPERS = _names("""
    call command env exec ionice mpiexec mpirun nice nohup numactl srun stdbuf sudo taskset time timeout xargs xvfb-run
""")
_ENVIRONMENT_TOOLS = _names("conda mamba micromamba hatch pdm pipenv pixi poetry uv")
_PYTHON = re.compile(r"(python|pypy)[\d.]*[tw]?|py|torchrun|accelerate|deepspeed|pip[\d.]*")
_ACTIVATION = re.compile(r".*(activate(\.\w+)?|conda\.sh|\.bashrc|profile)")
#: These have their work done elsewhere, where no lock holds.
_ELSEWHERE = _names("docker podman kubectl sbatch qsub bsub systemd-run")
_STORE_TOOLS = _names("aws azcopy gcloud gsutil mc rclone rsync s3cmd s5cmd scp")
_SERVER_TOOLS = _names("""
    clickhouse-client dropdb ftp gh lftp mariadb mongo mongoimport mongorestore mongosh mysql pg_restore psql redis-cli
    sftp sqlcmd
""")
_STORE_CHANGE = re.compile(r"(rm|rb|mb|mv|del|delete|move|purge|put|rcat|pipe|remove)(-[a-z-]+|to|file)?")
_REMOVERS = _names("mv rm rmdir shred truncate unlink")
_COPIERS = _names("cp dd install ln rsync tee")
_REMOVAL = re.compile(r" (--?delete\S*|--remove-source-files|-exec\w*|clean)( |$)")
_FUNCTION = r"(?m)^\s*(?:function\s+([\w-]+)|([\w-]+)\s*\(\))"
_MAX_DEPTH = 8


class Refusal(Exception):
    """Its text is for the user."""


def program_name(word: str) -> str:
    return re.sub(r"\.(exe|bat|cmd|com)$", "", re.split(r"[/\\]", word.lstrip("@"))[-1].lower())


def is_python(word: str) -> bool:
    """The interpreter, or a script that it runs. Either loads the guard."""
    if _PYTHON.fullmatch(program_name(word)):
        return True
    path = shutil.which(word)
    if path and path.lower().endswith(".exe"):
        return zipfile.is_zipfile(path)  # How pip packs a console script.
    return bool(path and re.match(r"#!(.*python|/bin/sh\n'''exec')", text_of(path, 256)))


def text_of(path: str, most: int = 1 << 20) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(most)
    except OSError:
        return ""


def for_posix(line: str) -> str:
    """cmd.exe has neither escapes nor single quotes, and its comments start with two colons."""
    return re.sub(r"(?m)^::", "#", line.replace("\\", "/").replace("'", "_")) if os.name == "nt" else line


class Vetting:
    """Of one command line, with all that it would start."""

    def __init__(self, folder: str, variables: Mapping[str, str]) -> None:
        #: None once a `cd` has made it unknown.
        self.folder: str | None = folder
        self.variables = dict(variables)
        self.depth = 0
        #: The scripts that have been read, and the functions that they define. Their lines are vetted where they stand.
        self.known: set[str] = set()
        #: Whether the kernel may be left to refuse what an unknown program writes.
        self.relies_on_lock = state.locked

    def line(self, line: str, diverts_file_commands: bool = False, diverted: frozenset[int] = frozenset()) -> None:
        """`diverted` has the places of the words that the caller takes care of."""
        commands = shell.split(for_posix(line))
        if commands is None or self.depth > _MAX_DEPTH:
            return self._unknown(["sh", "-c", line])
        self.depth += 1
        self.known.update(one or other for one, other in re.findall(_FUNCTION, line))
        for command in commands:
            for inner in command.substitutions():
                self.line(inner, diverts_file_commands)
            self.variables.update(self.expand(word).partition("=")[::2] for word in command.prefix)
            words = [self.expand(word) for word in command.words]
            for output in (output for output in command.outputs if output.start not in diverted):
                self._write([*words, ">", self.expand(output)], [self.expand(output)])
            if command.here_text and words and program_name(words[-1]) in (*SHELLS, "-s"):
                self.line(command.here_text)
                continue
            is_diverted = words and command.words[0].start in diverted and program_name(words[0]) in ("mkdir", "tee")
            if (
                words
                and not is_diverted
                and not (diverts_file_commands and command.words[0].raw in file_commands.NAMES)
            ):
                self.command(words)
        self.depth -= 1

    def expand(self, word: shell.Word) -> str:
        def value(match: re.Match[str]) -> str:
            return self.variables.get(match[1] or match[2]) or match[3] or match[0]

        return os.path.expanduser(re.sub(r"\$(\w+)|\$\{(\w+)(?::?-([^}]*))?\}", value, word.text))

    def command(self, words: list[str]) -> None:
        name, arguments = program_name(words[0]), words[1:]
        if name in map(program_name, state.allowed_programs) or (words[0] in self.known and not shutil.which(words[0])):
            return
        if name in ("cd", "pushd"):
            self.folder = None
        elif name == "trap":
            self.line("".join(arguments[:1]).lstrip("-"))
        elif name == "export":
            self.variables.update(argument.partition("=")[::2] for argument in arguments if "=" in argument)
        elif _changes_remote(name, arguments) and not any(host in " ".join(arguments) for host in state.allowed_hosts):
            raise Refusal(_message(words, "changes things on another system"))
        elif name in _WRAPPERS or (name in _ENVIRONMENT_TOOLS and "run" in arguments):
            self._wrapped(words, arguments[arguments.index("run") + 1 :] if name in _ENVIRONMENT_TOOLS else arguments)
        elif name in SHELLS or name in ("cmd", "eval", "source", "."):
            self._shell(words)
        elif is_python(words[0]) or ("$" in name and any(word.endswith(".py") for word in arguments[:2])):
            flags = [word for word in arguments[:3] if word.startswith("-")]
            if name.startswith("python") and any(re.fullmatch("-[a-zA-Z]*[IES][a-zA-Z]*", flag) for flag in flags):
                self._unknown(words)
        elif not _is_read_only(name, arguments):
            self._program(name, words)

    def _wrapped(self, words: list[str], rest: list[str]) -> None:
        """Its options and their values are unknown, so the inner command starts at the first program."""
        if words[0] == "command" and rest[:1] in (["-v"], ["-V"]):
            return
        if words[0] == "env" and any(word in ("-i", "-", "PYTHONPATH") for word in rest):
            self._unknown(words)
        for index, word in enumerate(rest):
            is_value = index and rest[index - 1] in ("-n", "--name") and program_name(words[0]) in _ENVIRONMENT_TOOLS
            if word.endswith(".py"):
                return
            if not is_value and (shutil.which(word) or _PYTHON.fullmatch(word) or word in _ENVIRONMENT_TOOLS):
                return self.command(rest[index:])
        if rest:
            self._unknown(words)

    def _shell(self, words: list[str]) -> None:
        inline = [index for index, word in enumerate(words) if re.fullmatch(r"-[a-z]*c|/[cC]|eval", word)]
        script = next((word for word in words[1:] if not word.startswith(("-", "+")) and word != "pipefail"), "")
        if inline and inline[0] <= words.index(script or words[0]):
            rest = words[inline[0] + 1 :]
            line = " ".join(rest[:1] if program_name(words[0]) in SHELLS else rest)
            if not re.fullmatch(r"\$\(\S*(conda|mamba) shell.*", line):
                self.line(line)
        elif not _ACTIVATION.fullmatch(script):
            self._script(words, os.path.join(self.folder or "", script))

    def _script(self, words: list[str], path: str) -> None:
        if os.path.realpath(path) in self.known:
            return
        if os.path.isfile(path):
            self.known.add(os.path.realpath(path))
            self.line(text_of(path))
        else:
            self._unknown(words)

    def _program(self, name: str, words: list[str]) -> None:
        operands = [word.partition("=")[2] or word for word in words[1:] if not word.startswith("-")]
        program = os.path.join(self.folder or "", words[0]) if os.path.dirname(words[0]) else words[0]
        path = shutil.which(program, path=self.variables.get("PATH"))
        removes = name in _REMOVERS or (name in ("find", "git", "rsync") and _REMOVAL.search(" ".join(words)))
        if removes or (name in _COPIERS and any(policy.is_named_like_weights(os.path.basename(o)) for o in operands)):
            self._spare_earlier_files(words, [*operands, "."] if name == "git" else operands or ["$"])
        if name in ("mkdir", "tee", "touch"):
            self._write(words, operands)
        # Under the lock a program's own script is no worse than a binary.
        elif path and not os.path.dirname(words[0]) and self.relies_on_lock and self.depth:
            return
        elif path and (path.lower().endswith((".bat", ".cmd")) or re.match(r"#!.*sh\b", text_of(path, 80))):
            self._script(words, path)
        # Libraries try programs that may be absent. Only a shell or Windows could find one that we do not.
        elif path or self.depth or os.name == "nt":
            self._unknown(words)

    def _find(self, path: str) -> overlay.Entry | None:
        is_known = not re.search(r"[$`%]", path) and (self.folder is not None or os.path.isabs(path))
        return overlay.find(os.path.join(self.folder or "", path)) if path and is_known else None

    def _write(self, words: list[str], paths: list[str]) -> None:
        for path in (path for path in paths if not path.startswith(state.folder)):
            entry = self._find(path)
            if policy.is_named_like_weights(os.path.basename(path)) and (entry is None or entry.status):
                self._spare_earlier_files(words, [path])
            if not (entry and (entry.is_device or entry.place)):
                self._unknown(words)

    def _spare_earlier_files(self, words: list[str], paths: list[str]) -> None:
        """In an allowed path the kernel cannot tell what was there before."""
        allowed = [path for path, kind in state.places.items() if kind == "allowed" and path not in state.placeholders]
        for place in allowed:
            if not (real.listdir(place) if os.path.isdir(place) else real.status(place)):
                continue
            for entry in map(self._find, (re.sub(r"[^/]*[*?[{].*", ".", path) for path in paths)):
                path = os.path.normcase(entry.path).rstrip(os.sep) + os.sep if entry else ""
                if path.startswith(place + os.sep) or (place + os.sep).startswith(path):
                    raise Refusal(
                        f"`{_shown(words)}` could remove or replace what is already in {place}, which --allow-writes "
                        "has opened. It did not run. Take that step out for this run, or leave out --allow-writes."
                    )

    def _unknown(self, words: list[str]) -> None:
        if not self.relies_on_lock and program_name(words[0]) not in map(program_name, state.allowed_programs):
            raise Refusal(_message(words, "may change your files, and this system has no kernel lock to refuse that"))


def _changes_remote(name: str, arguments: list[str]) -> bool:
    operands = [word for word in arguments if word == "-" or not word.startswith("-")]
    if name in _STORE_TOOLS:
        copies = name in ("rsync", "scp") or {"cp", "copy", "copyto", "sync", "rsync", "mirror"} & set(operands[:3])
        places = [word for word in operands if re.search(r"[/:$.]|^-$", word) or os.path.exists(word)]
        # rsync mostly copies between local folders, so for it alone a variable is taken for one.
        remote = r"[\w@.-]{2,}:" if name == "rsync" else r"[\w@.-]{2,}:|\$"
        if copies:
            return any(re.match(remote, place) for place in (*places[1:], *operands[-1:]))
        return any(_STORE_CHANGE.fullmatch(word) for word in operands[:3])
    if name == "curl":
        sending = (
            r"-[a-zA-Z]*[TdF].*|--(upload-file|data.*|form.*|json)|(-[a-zA-Z]*X|--request=)?(POST|PUT|PATCH|DELETE)"
        )
        return any(re.fullmatch(sending, word, re.DOTALL) for word in arguments)
    if name == "wget":
        return any(word.startswith(("--post-", "--method", "--body-")) for word in arguments)
    if name in _SERVER_TOOLS:
        return not _only_asks(arguments)
    if name == "ssh":
        return not any(word.split()[0] in ("cat", "ls") for word in operands if word.strip())
    return (name in _ELSEWHERE and not _only_asks(arguments)) or (name == "git" and "push" in operands[:3])


def _only_asks(arguments: list[str]) -> bool:
    return len(arguments) == 1 and arguments[0] in ("--version", "-version", "-V", "--help", "version")


def _is_read_only(name: str, arguments: list[str]) -> bool:
    if name in _WRITING_OPTIONS:
        return not any(re.fullmatch(_WRITING_OPTIONS[name], word, re.DOTALL) for word in arguments)
    if name == "git":
        while arguments[:1] and arguments[0].startswith("-") and not _only_asks(arguments):
            arguments = arguments[2 if arguments[0] in ("-C", "-c") else 1 :]
        asks = arguments[1:2] in ([], ["--get"], ["get-url"], ["-v"], ["--show-current"], ["--list"])
        verb = arguments[0] if arguments else "version"
        return verb in _READING_GIT or _only_asks(arguments) or (verb in ("branch", "config", "remote") and asks)
    if name in _ENVIRONMENT_TOOLS and arguments[:1] in (["activate"], ["deactivate"], ["info"], ["list"]):
        return True
    # Those that stream to the script, as a decoder or a WebDataset's `pipe:` does.
    streams = name in _STORE_TOOLS or name in ("ffmpeg", "sox", "ssh")
    if streams and (arguments[-1:] in (["-"], ["pipe:"], ["pipe:1"]) or {"cat", "ls"} & set(arguments[:3])):
        return True
    return name in _READ_ONLY or _only_asks(arguments) or arguments[:1] == ["shell.bash"]


def _shown(words: list[str]) -> str:
    line = " ".join(" ".join(words).replace(state.tree, "").split())
    return line if len(line) <= 200 else line.partition(" ")[0] + " ..."


def _message(words: list[str], why: str) -> str:
    return (
        f"`{_shown(words)}` {why}, so the write guard did not let it run.\nTake that step out for this run. Or, "
        f"only if it changes nothing that you need, add --allow-program {program_name(words[0])}: its changes are then "
        "real, while any backup that the script makes is not."
    )
