# Set the variable SKILLAUDITOR_SOURCE to this project's git URL, with a commit.
name: Audit skills
on: pull_request
permissions:
  contents: read
  security-events: write
jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: pip install "skillauditor @ git+$SOURCE"
        env:
          SOURCE: ${{ vars.SKILLAUDITOR_SOURCE }}
      - run: skillauditor audit . --format sarif > "$RUNNER_TEMP/skills.sarif"
      - uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ runner.temp }}/skills.sarif
      - run: skillauditor audit . --format markdown --fail-on unsafe >> "$GITHUB_STEP_SUMMARY"
