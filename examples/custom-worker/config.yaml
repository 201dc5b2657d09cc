profiles:
  default:
    type: prepared
    policy:
      package_install: {}
    prepared:
      setup: mkdir -p src wheels && echo 'Work in src.' > NOTES
      package_installers: {python: [python3, -m, pip, install, --no-index, --find-links, /workspace/wheels]}
      package_rules: {python: [pinned]}
