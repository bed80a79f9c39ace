# Written by `gpumatrix ci github`. Set the repository's Pages source to GitHub Actions.
name: gpumatrix

# No pull request starts it, so no code from a fork reaches a self-hosted runner.
on:
  push:
    branches: ["main"]
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions: {}

concurrency:
  group: gpumatrix

defaults:
  run:
    shell: bash

env:
  MATRIX: "matrix.yaml"
  GPUMATRIX_INSTALL: "."

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install gpumatrix
        run: |
          python3 -m venv "$RUNNER_TEMP/gpumatrix"
          "$RUNNER_TEMP/gpumatrix/bin/pip" install --quiet "$GPUMATRIX_INSTALL"
          echo "$RUNNER_TEMP/gpumatrix/bin" >> "$GITHUB_PATH"
      - name: Lock, and on the schedule take new releases
        env:
          UPGRADE: ${{ github.event_name == 'schedule' && '--upgrade' || '' }}
        run: gpumatrix lock --matrix "$MATRIX" ${UPGRADE:+"$UPGRADE"}
      - name: Plan the shards
        id: plan
        run: |
          shards=$(gpumatrix plan --matrix "$MATRIX" --json |
            jq -c '([.rows | length, 3] | min) as $n | [range(1; $n + 1) | "\(.)/\($n)"]')
          echo "shards=$shards" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v5
        with:
          name: locks
          path: "environments"
          overwrite: true

  run:
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        runner: [["self-hosted", "linux", "gpu"]]
        shard: ${{ fromJSON(needs.plan.outputs.shards) }}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install gpumatrix
        run: |
          python3 -m venv "$RUNNER_TEMP/gpumatrix"
          "$RUNNER_TEMP/gpumatrix/bin/pip" install --quiet "$GPUMATRIX_INSTALL"
          echo "$RUNNER_TEMP/gpumatrix/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v5
        with:
          name: locks
          path: "environments"
      - name: Run the shard
        env:
          SHARD: ${{ matrix.shard }}
        # A row's fault is exit status 1, and is for the merge to report.
        run: gpumatrix run --matrix "$MATRIX" --shard "$SHARD" --require-gpu || test $? = 1
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ strategy.job-index }}
          path: gpumatrix-results
          overwrite: true

  merge:
    needs: [plan, run]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: read
    outputs:
      built: ${{ steps.site.outputs.built }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install gpumatrix
        run: |
          python3 -m venv "$RUNNER_TEMP/gpumatrix"
          "$RUNNER_TEMP/gpumatrix/bin/pip" install --quiet "$GPUMATRIX_INSTALL"
          echo "$RUNNER_TEMP/gpumatrix/bin" >> "$GITHUB_PATH"
      - uses: actions/download-artifact@v5
        with:
          name: locks
          path: "environments"
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: shards
      - name: Merge
        run: |
          mkdir -p shards published
          gpumatrix merge shards --matrix "$MATRIX" --out merged --annotate || echo "$?" > failed
          head -c 500000 merged/results.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/configure-pages@v5
        id: pages
      - name: Compare with what was published
        env:
          SITE: ${{ steps.pages.outputs.base_url }}
        # Any answer but the results or a 404 stops the job, so that no published result is lost.
        run: |
          answer=$(curl --silent --show-error --location --retry 3 --write-out '%{http_code}' \
            --output last.json "$SITE/runs/results.json")
          if [ "$answer" != 404 ]; then
            test "$answer" = 200
            mv last.json published/results.json
            gpumatrix diff published merged --markdown --annotate > changes.md || echo "$?" > failed
            head -c 500000 changes.md >> "$GITHUB_STEP_SUMMARY"
          fi
      - name: Build the site
        id: site
        run: |
          gpumatrix merge published merged --out site/runs > /dev/null
          gpumatrix report site/runs --atlas --out site
          echo built=true >> "$GITHUB_OUTPUT"
      - uses: actions/upload-pages-artifact@v4
        with:
          path: site
      - name: Fail on a fault, a regression or a missing row
        run: test ! -e failed

  publish:
    needs: merge
    if: ${{ !cancelled() && needs.merge.outputs.built == 'true' && github.ref_name == 'main' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@v4
        id: deploy
