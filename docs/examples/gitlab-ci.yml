# Set SKILLAUDITOR_SOURCE to this project's git URL, with a commit, and GITLAB_TOKEN to a masked
# project token with the api scope. CI_JOB_TOKEN cannot comment.
audit-skills:
  image: python:3.15  # not slim: the installation needs git and a C compiler
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - pip install "skillauditor[gitlab] @ git+$SKILLAUDITOR_SOURCE"
    - skillauditor audit . --fail-on unsafe --gitlab "!$CI_MERGE_REQUEST_IID"
