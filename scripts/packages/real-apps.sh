# Debian 13's Rails 7.2 and the gems of a typical app, with a `ruby` that runs them.
rails_7() {
  local root=$CACHE/rails-7.2 gems
  update_release trixie
  mapfile -t gems < <(gems_for rails "$@" | grep -vx ruby-ffi)
  debian_13_ruby "$root" puma libpq5 libldap2 "${gems[@]}"

  # A new app resolves the current ffi, which is Debian 14's. Debian 13's loses its callback thread in a fork.
  update_release forky
  unpack forky "$CACHE/unpacked" ruby-ffi
  cp -a "$CACHE/unpacked/." "$root"

  # Debian 13 has dropped image_processing and ruby-vips. Debian 12's have no native code.
  update_release bookworm
  unpack bookworm "$CACHE/unpacked" ruby-{vips,image-processing,mini-magick}
  cp -a "$CACHE/unpacked/." "$root"
  rm -r "$CACHE/unpacked"

  # Active Storage will not load unless it can turn off libvips's unsafe loaders. Debian 12's libvips
  # has that call, but its ruby-vips is too old to bind it.
  cat >>"$root/usr/lib/ruby/vendor_ruby/vips.rb" <<'EOF'

Vips.attach_function :block_untrusted, :vips_block_untrusted_set, [:bool], :void
EOF
}

once rails-7.2/ruby rails_7 ruby-{aws-sdk-s3,dalli,pg,rails-propshaft,redis,sentry-rails,sidekiq}
