# promtool checks the example rules. Unpacked, because installing the package would start a server.
promtool() {
  update_release bookworm
  unpack bookworm "$CACHE/prometheus" prometheus
}
once prometheus/usr/bin/promtool promtool
