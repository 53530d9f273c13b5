"""Posts audit results as a comment on a GitLab issue or merge request."""

import logging
import os
import re

lazy import gitlab
lazy import requests

from skillauditor.errors import ConfigError, NetworkError, format_missing_extra
from skillauditor.util.text import escape_unprintable, is_plaintext_remote_url
from skillauditor_pipeline.output.markdown import COMMENT_MARKER

logger = logging.getLogger(__name__)

_TARGET = re.compile(r"([\w./-]*)([#!])(\d{1,12})", re.ASCII)


class GitLabThread:
    """An issue (`PROJECT#12`) or a merge request (`PROJECT!34`). In CI, PROJECT is optional.

    The constructor raises `ConfigError` if `target` or the GitLab variables are invalid.
    """

    def __init__(self, target: str) -> None:
        try:
            import gitlab
        except ImportError as error:
            raise ConfigError(format_missing_extra("posting to GitLab", "gitlab")) from error
        match = _TARGET.fullmatch(target.strip())
        project = match and (match[1] or os.environ.get("CI_PROJECT_ID"))
        if not match or not project:
            raise ConfigError(
                f"'{escape_unprintable(target, 80)}' is not like "
                "group/project#12 or group/project!34"
            )
        # There is no default URL, so that the token is never sent to the wrong server.
        url = os.environ.get("GITLAB_URL") or os.environ.get("CI_SERVER_URL")
        token = os.environ.get("GITLAB_TOKEN", "").strip()
        if not url or not token:
            raise ConfigError("set GITLAB_URL, and GITLAB_TOKEN with the api scope")
        if is_plaintext_remote_url(url):
            raise ConfigError("GITLAB_TOKEN would travel without TLS; use an https:// GITLAB_URL")
        # A bearer token, unlike a private token header, is dropped on a redirect to another host.
        self._client = gitlab.Gitlab(
            url, oauth_token=token, timeout=30, retry_transient_errors=False
        )
        gitlab_project = self._client.projects.get(project, lazy=True)
        threads = gitlab_project.issues if match[2] == "#" else gitlab_project.mergerequests
        self._notes = threads.get(match[3], lazy=True).notes

    def post_comment(self, body: str) -> None:
        """Update this user's earlier audit comment, or create one. Raises `NetworkError`."""
        logger.debug("posting %d characters to GitLab", len(body))
        try:
            self._client.auth()
            user_id = getattr(self._client.user, "id", None)
            for note in self._notes.list(iterator=True, per_page=100):
                if note.author["id"] == user_id and note.body.startswith(COMMENT_MARKER):
                    self._notes.update(note.id, {"body": body})
                    return
            self._notes.create({"body": body})
        # The causes are omitted because they may contain the URL or the token.
        except gitlab.GitlabError as error:
            raise NetworkError(f"GitLab refused: {escape_unprintable(str(error))}") from None
        except requests.RequestException as error:
            raise NetworkError(f"no response from GitLab ({type(error).__name__})") from None
