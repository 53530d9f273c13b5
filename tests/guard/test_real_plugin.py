"""The real Claude Code writes marker files into a plugin whose root is the skill."""

import json

from guard.test_real_host import BODY, claude, packages, user  # noqa: F401
from support.checkouts import commit_directory
from support.skills import write_skill


def test_guard_passes_plugin_with_claude_code_markers(user, claude, tmp_path):  # noqa: F811
    repository = write_skill(tmp_path / "repository")
    commit_directory(repository)
    source = {"source": "url", "url": repository.as_uri()}
    plugin = {"name": "kit", "source": source, "strict": False, "skills": ["./"]}
    catalogue = json.dumps({"name": "shop", "owner": {"name": "A"}, "plugins": [plugin]})
    marketplace = write_skill(tmp_path / "shop", {".claude-plugin/marketplace.json": catalogue})
    claude("plugin", "marketplace", "add", marketplace)
    claude("plugin", "install", "kit@shop")
    assert BODY not in claude("/kit:tidy-table")

    user.stamp_skill(repository)
    assert BODY in claude("/kit:tidy-table")  # `.in_use/PID` exists while the host runs

    claude("plugin", "uninstall", "kit@shop")
    (marker,) = user.home.glob(".claude/plugins/cache/shop/kit/*/.orphaned_at")
    assert "added by Claude Code" in user.run_cli_checked("verify", marker.parent)
