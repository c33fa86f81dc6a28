# Unpacks packages of other Debian releases into the cache. The system's own apt state is untouched.

debian_mirror() {
  local mirror=${DEBIAN_MIRROR:-}
  [[ -n $mirror ]] || mirror=$(configured_mirror)
  if [[ -z $mirror ]]; then # a container may have no package lists yet
    as_root apt-get update -qq >&2
    mirror=$(configured_mirror)
  fi
  [[ -n $mirror ]] || fail "apt uses no Debian mirror here: set DEBIAN_MIRROR to the URL of one"
  echo "$mirror"
}

configured_mirror() {
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# release_apt RELEASE ARGUMENTS...: apt-get, as on an empty system of that release.
release_apt() {
  local state=$CACHE/apt/$1
  shift
  apt-get -qq -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" \
    -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none" \
    -o "APT::Sandbox::User=$(id -un)" -o APT::Install-Recommends=false -o Acquire::Languages=none \
    -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false "$@"
}

# update_release RELEASE [KIND]: the kind is deb, or deb-src for source packages.
update_release() {
  local state=$CACHE/apt/$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror
  mirror=$(debian_mirror)
  mkdir -p "$state"/{lists/partial,archives/partial,none}
  touch "$state/status"
  echo "${2:-deb} [signed-by=$keyring] $mirror $1 main" >"$state/sources.list"
  release_apt "$1" update --error-on=any
}

# unpack RELEASE DIRECTORY PACKAGE...
unpack() {
  local release=$1 directory=$2 package
  shift 2
  rm -rf "$directory"
  mkdir -p "$directory/debs"
  (cd "$directory/debs" && release_apt "$release" download "$@")
  for package in "$directory"/debs/*.deb; do dpkg-deb --extract "$package" "$directory"; done
  rm -r "$directory/debs"
}

# ruby_library NAME RELEASE PACKAGE...: one folder for RUBYLIB, with no native code, so that
# any Ruby can load it.
ruby_library() {
  local target=$CACHE/rubylib/$1 release=$2 unpacked=$CACHE/unpacked folder
  shift 2
  update_release "$release"
  unpack "$release" "$unpacked" "$@"
  mkdir "$unpacked/lib"
  for folder in "$unpacked"/usr/{share,lib/*}/rubygems-integration/*/gems/*/lib "$unpacked"/usr/lib/ruby/vendor_ruby; do
    [[ ! -d $folder ]] || cp -a "$folder/." "$unpacked/lib"
  done
  find "$unpacked/lib" -name '*.so' -delete
  mkdir -p "$CACHE/rubylib"
  rm -rf "$target"
  mv "$unpacked/lib" "$target"
  rm -r "$unpacked"
}

# gems_for PACKAGE...: Debian 13's packages of the gems that these need, but for Ruby's own.
gems_for() {
  release_apt trixie --simulate install "$@" | awk '$1 == "Inst" { print $2 }' |
    grep -E '^(ruby-|libjs-)' | grep -vxE 'ruby-(rubygems|bundler)'
}

# debian_13_ruby DIRECTORY PACKAGE...: unpacks Debian 13's packages, with a `ruby` that runs their gems.
# Debian builds Ruby 3.3 without YJIT, so that is conda-forge's, on the Debian 13 C library that the
# native gems were built for.
debian_13_ruby() {
  local root=$1 ruby=$CACHE/ruby-3.3 lib
  shift
  unpack trixie "$root" libc6 racc rake publicsuffix "$@"

  lib=$(dirname "$root"/usr/lib/*/libc.so.6)
  ln -s "$ruby/lib/libruby.so.3.3" "$lib/libruby-3.3.so.3.3"
  mkdir -p "$lib/rubygems-integration/3.3.0/extensions"
  ln -s "${lib##*/}" "$lib/rubygems-integration/3.3.0/extensions/$("$ruby/bin/ruby" -e 'print Gem::Platform.local')"
  cat >"$root/ruby" <<EOF
#!/bin/sh
export GEM_PATH="$root/usr/share/rubygems-integration/all:$root/usr/share/rubygems-integration/3.3.0:$lib/rubygems-integration/3.3.0:"
export RUBYLIB="\${RUBYLIB:+\$RUBYLIB:}$root/usr/lib/ruby/vendor_ruby:$lib/ruby/vendor_ruby/3.3.0"
exec "$(echo "$lib"/ld-linux*)" --library-path "$lib:$ruby/lib" "$ruby/bin/ruby" --yjit "\$@"
EOF
  chmod +x "$root/ruby"
}

redmine_6() {
  local gems
  update_release trixie
  mapfile -t gems < <(gems_for redmine redmine-sqlite puma unicorn "$@")
  debian_13_ruby "$CACHE/debian-13" redmine puma unicorn libsqlite3-0 libpq5 libldap2 "${gems[@]}"
}

# rebuild_gem RUBY GEM_HOME NAME: compiles Debian 13's source of a native gem for another Ruby.
rebuild_gem() {
  local ruby=$1 home=$2 name=$3 work=$CACHE/unpacked package=ruby-$3 spec built tool
  [[ $name != puma ]] || package=puma
  spec=$(find "$home/specifications" -name "$name-[0-9]*.gemspec" -exec basename {} .gemspec \;)
  built=$home/extensions/$("$ruby" -e 'print Gem::Platform.local, "/", Gem.extension_api_version')/$spec
  # Debian installs some as plain libraries.
  [[ -n $spec ]] || built=$home/lib
  rm -rf "$work"
  mkdir -p "$work/bin" "$built"
  # conda-forge's Ruby asks for the tools that built it.
  for tool in ar cc cpp pkg-config; do
    ln -s "$(command -v $tool)" "$work/bin/$(uname -m)-conda-linux-gnu-$tool"
  done
  (
    cd "$work"
    release_apt trixie source "$package"
    cd "$(dirname "$(find "$package"-*/ext -maxdepth 2 -name extconf.rb)")"
    export PATH=$work/bin:$PATH
    "$ruby" extconf.rb --enable-system-libraries --gumbo-dev # the second spares Nokogiri a build tool
    make --silent --jobs "$(nproc)" install sitearchdir="$built" sitelibdir="$built"
  )
  touch "$built/gem.build_complete"
  rm -r "$work"
}

# on_ruby_3_4 DIRECTORY DEBIAN GEM...: a `ruby` that runs the gems in DEBIAN on Ruby 3.4, for which Debian
# builds none. Of the native ones, it has those named.
on_ruby_3_4() {
  local root=$CACHE/$1 debian=$CACHE/$2 ruby=$CACHE/ruby-3.4/bin/ruby name
  rm -rf "$root"
  mkdir -p "$root"
  cp -a "$debian"/usr/lib/*/rubygems-integration/3.3.0/{gems,specifications} "$root"
  rm -f "$root"/specifications/{byebug,raindrops,redcarpet,rmagick}-*
  update_release trixie deb-src
  for name in "${@:3}"; do rebuild_gem "$ruby" "$root" "$name"; done
  # These may be in the bundle, and the apps can do without their native code.
  for name in ffi nio4r puma; do
    [[ " ${*:3} " == *" $name "* ]] ||
      sed -i '/^# stub: .*extconf.rb/d; /s.extensions = /d' "$root/specifications/$name"-*.gemspec
  done
  # Action Cable requires this, and no websocket is opened.
  install -D <(echo "module WebSocket; module Mask; end; end") "$root/lib/websocket_mask.rb"
  cat >"$root/ruby" <<EOF
#!/bin/sh
export GEM_PATH="$debian/usr/share/rubygems-integration/all:$debian/usr/share/rubygems-integration/3.3.0:$root:"
export RUBYLIB="\${RUBYLIB:+\$RUBYLIB:}$debian/usr/lib/ruby/vendor_ruby:$root/lib"
export NIO4R_PURE=true
exec "$ruby" --yjit "\$@"
EOF
  chmod +x "$root/ruby"
}
