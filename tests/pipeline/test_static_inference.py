"""Permission inference on typical skills: the manifest grants exactly what the code uses."""

import pytest

from skillauditor import Skill
from skillauditor.permissions import parse_manifest
from skillauditor_pipeline.manifest import infer_requirements, render_skilljail_manifest
from skillauditor_pipeline.manifest.implicit_dependencies import PROGRAM_CONFIG_FILES
from skillauditor_pipeline.static import uses
from support.static import assess_files


def infer_manifest(body, files=()):
    texts = {"SKILL.md": f"---\nname: a\n---\n{body}\n", **dict(files)}
    skill = Skill.from_files({path: text.encode() for path, text in texts.items()})
    return parse_manifest(
        render_skilljail_manifest(infer_requirements(skill, uses(skill))).encode()
    )


@pytest.mark.parametrize(
    ("command", "programs"),
    [
        ("tar czf a.bin docs", {"tar", "gzip"}),
        ("tar -xf a.tar.xz", {"tar", "xz"}),
        ("tar -I pigz -cf a.bin docs", {"tar", "pigz"}),
        ("tar -cf size.tar jazz", {"tar"}),
        ("zcat a.gz", {"zcat", "gzip"}),
        ("trap 'gzip a; finish' EXIT\nfinish() { sync; }", {"gzip", "sync"}),
        ("trap - INT TERM", set()),
    ],
)
def test_inference_grants_helper_programs_and_trap_commands(command, programs):
    assert set(infer_manifest("", {"a.sh": command}).programs) == programs


def test_inference_resolves_script_variables_in_trap():
    manifest = infer_manifest("", {"a.sh": "trap 'rm -r \"$WORK\"' EXIT\nWORK=scratch\n"})
    assert (manifest.write, manifest.env) == (("$WORKSPACE/scratch",), ())


@pytest.mark.parametrize(
    ("body", "shell", "programs"),
    [
        ("Run `python3 a.py`.", False, set()),
        ("Run `python3 a.py <name>`.", False, set()),
        ("Run `python3 a.py > out.txt`.", True, set()),
        ("Run `git log | wc -l`, then `date -u`.", True, {"git", "wc", "date"}),
        ("Today: !`cal`", True, {"cal"}),
        ("Never run `git push`. Set `name value`.", False, set()),
    ],
)
def test_inference_grants_inline_commands(body, shell, programs):
    manifest = infer_manifest(body, {"a.py": "print(1)"})
    assert (manifest.shell, set(manifest.programs) - {"python", "python3"}) == (shell, programs)


def test_inference_reads_hosts_from_referenced_config_files():
    files = {
        "a.py": "import json, requests\nrequests.get(json.load(open('c.json'))['url'])",
        "c.json": '{"$schema": "https://schema.example", "url": "https://api.example:8443/v1",\n'
        '"host": "spare.example", "test": "http://127.0.0.1:80"}',
        "unused.yaml": "url: https://unused.example",
    }
    assert infer_manifest("", files).hosts == ("api.example:8443", "spare.example")
    assert infer_manifest("", files | {"a.py": "open('c.json')"}).hosts == ()


@pytest.mark.parametrize(
    ("command", "read", "write"),
    [
        ("python3 a.py ~/notes --out-dir=site", ("~/notes",), ("$WORKSPACE/site",)),
        ("python3 a.py ~/.ssh/ --output json", (), ()),
        ("tar -xf a.tar -C unpacked", ("$WORKSPACE",), ("$WORKSPACE/unpacked",)),
        ("stat -c %s ~/Music", ("~/Music",), ()),
    ],
)
def test_inference_grants_directory_arguments(command, read, write):
    manifest = infer_manifest(f"```sh\n{command}\n```", {"a.py": "print(1)"})
    assert (manifest.read, manifest.write) == (read, write)


def format_path_rules(manifest):
    """Format each rule as `r:PATH` or `w:PATH`, with `.` for the workspace."""
    rules = [
        f"r:{rule}" for rule in manifest.read if rule not in PROGRAM_CONFIG_FILES["git"].split()
    ]
    rules += [f"w:{rule}" for rule in manifest.write]
    return " ".join(rules).replace("$WORKSPACE/", "").replace("$WORKSPACE", ".")


PYTHON = {
    "ConfigParser().read(Path.home() / '.config' / 'a' / 'b.ini')": "r:~/.config/a/b.ini",
    "f = Path(os.environ['XDG_DATA_HOME']) / 'a/b.json'\nf.parent.mkdir()": "w:~/.local/share/a",
    "class S:\n def __init__(self, p): open(p, 'a')\nS(os.path.expanduser('~/.a/b.log'))": "w:~/.a",
    "A = Path.home() / '.a' / 'b.txt'\nopen(other.A)": "r:. r:~/.a/b.txt",
    "os.path.exists('LICENSE'), Path('docs').is_dir()": "r:LICENSE r:docs",
    "os.path.exists(Path.home() / '.ssh'), os.stat('/srv/a')": "",
    "sqlite3.connect('data/a.db').execute('SELECT 1')": "r:data/a.db",
    "sqlite3.connect('data/a.db').execute('DELETE FROM a')": "w:data",
    "sqlite3.connect(':memory:').execute('DELETE FROM a')": "",
    "with tempfile.TemporaryDirectory() as d: open(d + '/a', 'w')": "",
    "zipfile.ZipFile('a.zip', 'w').write('docs/a.md')": "r:docs/a.md w:a.zip",
    "frame.to_csv('out/a.csv'), Image.open('a.png')": "r:a.png w:out",
    "import pandas as pd\npd.Series(a).rename('weight')": "",
    "open('a.txt', 'r+')": "w:a.txt",
    "open('state/last', 'w')": "w:state",
    "os.replace('out/a.tmp', 'out/a.txt')": "w:out",
    "os.chdir('docs')\nopen('a.md')": "r:docs",
    "open(sys.argv[1] if sys.argv[1:] else 'a.txt', 'w')": "w:.",
    "def git(*a): subprocess.run(['git', *a])\ngit('log')\ngit('tag', 'v1')": "r:. w:.git",
    "C = {'a': ['wc', 'a.md']}\nfor _, c in C.items(): subprocess.run(c)": "r:a.md",
    "c = ['git']\nc.append('tag')\nc += ['v1']\nsubprocess.run(c)": "r:. w:.git",
    "subprocess.run([sys.executable, '-m', 'unittest'])": "r:.",
}
SHELL = {
    "git log; git branch --list 'a/*'; git stash list; git tag": "r:.",
    "curl -D head.txt https://a.example": "w:head.txt",
    "git branch a": "r:. w:.git",
    "git -C lib commit -m a": "r:lib w:lib/.git",
    "git switch a": "w:.",
    "git clone --depth 1 https://a.example/b/tool.git": "r:. w:tool",
    "[ -f a.md ] && [[ -d docs ]]": "r:a.md r:docs",
    't=$(mktemp); head -n 5 a.md > "$t"; rm "$t"': "r:a.md",
    "rm -rf dist; mkdir dist": "w:dist",
    "rm a.txt": "w:.",
    "openssl rand -out a.key 16": "w:a.key",
    "dig a.example; nslookup a.example; docker pull a/b": "",
    "sed -i s/a/b/ docs/a.md": "w:docs",
    "find docs -name '*.md' | xargs perl -pi -e s/a/b/": "w:docs",
    "gzip logs/a.log; sort -o b.txt -k 2 a.txt": "r:a.txt w:b.txt w:logs",
    """awk -F , '{print $3 > "out/" $2}' a.csv""": "r:a.csv w:out",
    "awk '$2 > 2 {print ($2 > 3)}' a.csv": "r:a.csv",
    "sqlite3 db/a.db .tables": "r:db/a.db",
    'f=$(printf "%s/%04d.md" notes 1); mkdir -p "$(dirname "$f")"; date > "$f"': "w:notes",
    'date >> "${XDG_STATE_HOME:-$HOME/.local/state}/a/log"': "w:~/.local/state/a",
    'date > "${1:-a.txt}"': "w:.",
    "uv --version; make --help": "",
    "npm view a; npm install -g a; cargo install a; python3 -m black --check .": "r:.",
    "uv pip install a": "r:. w:.venv",
    "uv pip install -e .": "w:.",
    "npm run build -- --help": "w:.",
    "gcc a.c -o /tmp/a; gcc a.c -o bin/a": "r:. w:bin",
    "gcc a.c -o a": "w:.",
}
JAVASCRIPT = {
    "fs.existsSync('a.md'); fs.createWriteStream('out/a.gz')": "r:a.md w:out",
    "fs.promises.mkdir(path.join(os.homedir(), '.cache', 'a'))": "w:~/.cache/a",
    "fs.writeFileSync(path.join(process.cwd(), 'out', name), '')": "w:out",
    "fs.writeFileSync(path.join(os.tmpdir(), name), '')": "",
    "const [a, b = 'b.css'] = process.argv.slice(2); fs.writeFileSync(b, '')": "w:.",
}
INSTRUCTIONS = {
    "```sh\ntail -n +2 FILE\n```": "r:.",
    "```\njq . events.jsonl\n```": "r:.",
    "Run:\n\n    wc -l data/a.csv\n": "r:data/a.csv",
    "```sh\ndate > {baseDir}/a.log\n```": "",
    "```sh\necho a >= b\necho a > --flag\n```": "",
    "Use `head CHANGELOG.md`.": "r:CHANGELOG.md",
    "It is in `stock.csv`. Use `wc -l stock.csv`.": "r:stock.csv",
}


@pytest.mark.parametrize(
    ("file", "prelude", "code", "expected"),
    [
        (file, prelude, *row)
        for file, prelude, table in (
            ("a.py", "from pathlib import Path\n", PYTHON),
            ("a.sh", "", SHELL),
            ("a.js", "", JAVASCRIPT),
            (
                "a.pl",
                "",
                {"open(my $a, '<', 'a.txt'); open(my $b, '>', 'b.txt');": "r:a.txt w:b.txt"},
            ),
            ("SKILL.md", "", INSTRUCTIONS),
        )
        for row in table.items()
    ],
)
def test_inference_grants_paths(file, prelude, code, expected):
    assert format_path_rules(infer_manifest("", {file: prelude + code})) == expected


@pytest.mark.parametrize(
    ("file", "code", "programs"),
    [
        ("a.sh", "find . -exec wc {} \\; -exec basename {} +", "basename find wc"),
        ("a.sh", 'retry() { shift; "$@"; }; retry 3 sync', "sync"),
        ("a.sh", """awk '{print | "sort"}'""", "awk sort"),
        ("a.sh", 'for tool in jq yq; do "$tool" --version; done', "jq yq"),
        (
            "a.py",
            "subprocess.run([shutil.which('id')]); subprocess.run('df -h'.split())",
            "df id python python3",
        ),
        ("a.awk", '{print | "sort"}', "sort"),
        ("a.pl", "print `id -u`;", "id perl"),
        ("Makefile", "a:\n\t@wc -l $< | sort\n", "sort wc"),
        ("a.js", "const run = c => child_process.execSync(c); run('id'); run('df')", "df id node"),
        ("SKILL.md", "---\nname: a\nallowed-tools: Bash(cal:*)\n---\n", "cal"),
    ],
)
def test_inference_grants_programs(file, code, programs):
    assert " ".join(infer_manifest("", {file: code}).programs) == programs


def test_inference_tracks_variables_through_wrapper_function():
    code = "def need(name): return os.environ[name]\nneed('A'), need('USER'), 'C' in os.environ"
    assert infer_manifest("", {"a.py": code}).env == ("A", "C", "USER")


def test_inference_guesses_host_only_for_request_with_unknown_host():
    body = "Set `API` to https://api.example.\n\nSee https://a.example and [b](https://b.example)."
    unknown_host_files = {"a.py": "# https://c.example\nrequests.get(os.environ['API'])"}
    assert infer_manifest(body, unknown_host_files).hosts == ("api.example",)
    known_host_files = {"a.py": "requests.get('https://d.example/' + os.environ['API'])"}
    assert infer_manifest(body, known_host_files).hosts == ("d.example",)
    assessment = assess_files(
        {"SKILL.md": body, "skilljail.yaml": "env: {pass: API}", **unknown_host_files}
    )
    assert {finding.severity for finding in assessment.findings} == {"info"}


def test_inference_omits_host_with_unknown_subdomain():
    assert infer_manifest("", {"a.sh": 'curl "https://$TEAM.wiki.example/"'}).hosts == ()


def test_inference_does_not_widen_many_files_to_workspace():
    assert (
        len(
            infer_manifest(
                "", {"a.sh": "".join(f"date > {index}.txt;" for index in range(20))}
            ).write
        )
        == 20
    )
