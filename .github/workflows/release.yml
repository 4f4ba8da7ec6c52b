# Publishes a release from a tag such as v0.2.0. docs/development.md lists what the repository's
# settings need first.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
        with:
          # The tests check out the earlier releases.
          fetch-depth: 0
          persist-credentials: false
      # The toolchains, the builds and the image need more of the disk than a runner has free.
      - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - run: sudo apt-get update && sudo apt-get install --yes buildah haproxy prometheus
      - run: .ci/run
      - run: ./dev release
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/release
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      # For the package index's trusted publishing.
      id-token: write
    env:
      TAG: ${{ github.ref_name }}
      REGISTRY: ${{ vars.REGISTRY }}
      NAMESPACE: ${{ vars.REGISTRY_NAMESPACE }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - run: sha256sum --check SHA256SUMS
      - name: Push the image and the chart
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          version=${TAG#v}
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          docker load --input "ketstream-image-$version.tar"
          docker tag "localhost/ketstream:$version" "$REGISTRY/$NAMESPACE/ketstream:$version"
          docker push "$REGISTRY/$NAMESPACE/ketstream:$version"
          helm push "ketstream-$version.tgz" "oci://$REGISTRY/$NAMESPACE/charts"
      - run: mkdir dist && cp ./*.whl "ketstream-${TAG#v}.tar.gz" dist/
      - uses: pypa/gh-action-pypi-publish@release/v1
      - name: Attach the files to the tag
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$TAG" --verify-tag --notes "See CHANGELOG.md." ketstream* SHA256SUMS
