# Read by packaging/build, which first lays out dist/tree.
name: qssfs
version: ${VERSION}
arch: ${ARCH}
section: utils
license: Apache-2.0
maintainer: The qssfs project
description: |
  deduplicating filesystem for backups
  qssfs mounts a store that holds each distinct block once, compressed and
  verified on every read. It has snapshots, and S3 and RESP front ends.
recommends: [fuse3]
contents:
  - {src: dist/tree, dst: /usr, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/qssfs/copyright}
  - {src: packaging/qss_storage.toml, dst: /etc/qss_storage/qss_storage.toml, type: config|noreplace, file_info: {mode: 0644}}
