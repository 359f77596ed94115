# Builds both images and packages the chart. A version tag also pushes them, once the repository has the variables
# REGISTRY, REGISTRY_PATH and REGISTRY_USER and the secret REGISTRY_PASSWORD.
name: Images and chart

on:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  PUBLISH: ${{ github.ref_type == 'tag' && vars.REGISTRY != '' }}
  PREFIX: ${{ vars.REGISTRY && format('{0}/{1}', vars.REGISTRY, vars.REGISTRY_PATH) || 'statecar.local' }}

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      version: ${{ steps.read.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - id: read
        run: |
          version=$(sed -n 's/^appVersion: //p' charts/statecar/Chart.yaml)
          if [ "$GITHUB_REF_TYPE" = tag ] && [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the chart's appVersion is $version."
            exit 1
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"

  image:
    name: image (${{ matrix.extras }})
    needs: version
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      matrix:
        include:
          - {extras: standard, suffix: ""}
          - {extras: full, suffix: -full}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        if: env.PUBLISH == 'true'
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          build-args: EXTRAS=${{ matrix.extras }}
          tags: ${{ env.PREFIX }}/statecar:${{ needs.version.outputs.version }}${{ matrix.suffix }}
          push: ${{ env.PUBLISH }}
          cache-from: type=gha,scope=${{ matrix.extras }}
          cache-to: type=gha,scope=${{ matrix.extras }},mode=max

  chart:
    # After the images, so that no published chart names one that is missing.
    needs: [version, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - run: scripts/package-chart "$PREFIX/statecar" "$VERSION" dist
        env:
          VERSION: ${{ needs.version.outputs.version }}
      - uses: actions/upload-artifact@v4
        with:
          name: chart
          path: dist/*.tgz
          if-no-files-found: error
      - if: env.PUBLISH == 'true'
        run: |
          printf %s "$PASSWORD" | helm registry login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin
          helm push dist/*.tgz "oci://$PREFIX/charts"
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
