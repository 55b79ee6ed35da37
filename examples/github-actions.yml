# Copy to .github/workflows/. Make the baseline once, on the same kind of runner, and commit it:
#   stallcheck run --precise --json baseline.json -- python train.py
name: Training speed

on: pull_request

permissions:
  contents: read

jobs:
  stallcheck:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # List stallcheck's wheel or git URL in there.
      - run: python -m pip install -r requirements.txt
      - name: Measure, and fail if training got slower
        run: |
          stallcheck run --baseline baseline.json --max-regression 10% \
            --json report.json --html report.html --markdown - \
            -- python train.py >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: stallcheck
          path: report.*
