# dist/build.sh sets the variables. Neither package starts or enables the service.
name: memphase
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: devel
maintainer: The memphase project
license: Apache-2.0
description: |-
  Memory tracer for ML training jobs
  It attaches to running processes through eBPF, and names the phase and line
  at which GPU, host or shared memory leaks.
contents:
  - {src: "${TREE}/bin/memphase", dst: /usr/bin/memphase, expand: true}
  - {src: "${TREE}/lib/systemd/system/memphase.service", dst: /usr/lib/systemd/system/memphase.service, expand: true}
  - {src: "${TREE}/share/doc/memphase", dst: /usr/share/doc/memphase, type: tree, expand: true}
  - {src: "${TREE}/share/doc/memphase/LICENSE", dst: /usr/share/doc/memphase/copyright, packager: deb, expand: true}
  - {src: "${TREE}/share/man/man1/*", dst: /usr/share/man/man1/, expand: true}
  - {src: "${TREE}/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/, expand: true}
  - {src: "${TREE}/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/, expand: true}
  - {src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/, packager: deb, expand: true}
  - {src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/, packager: rpm, expand: true}
overrides:
  deb:
    depends: ["libc6 (>= 2.28)"]
  rpm:
    depends: ["glibc >= 2.28"]
