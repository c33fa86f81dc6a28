# frozen_string_literal: true

# Answers /WAY/SIZE, as app.py does.
run(lambda do |env|
  _, way, size = env["PATH_INFO"].split("/")
  text = "01234" * (size.to_i / 5)
  case way
  when "shrink"
    [Refork::Orders.io, Refork::Requests.io].each do |io|
      Socket.for_fd(io.fileno).tap { _1.autoclose = false }.setsockopt(:SOCKET, :SNDBUF, 0)
    end
  when "closing" then env["rack.after_reply"] << -> {}
  when "hints" then env["rack.early_hints"].call("link" => text)
  when "raise" then raise "é#{text}"
  end
  [200, way == "head" ? { "x-long" => text } : {}, way == "stream" ? [text].each : [text]]
end)
