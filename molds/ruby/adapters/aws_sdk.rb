# frozen_string_literal: true

module Refork
  # Closes the AWS SDK's idle connections. One that is in use is not in its pool.
  class AwsSdkAdapter < Adapter
    library "aws-sdk-core", version: "Aws::CORE_GEM_VERSION", understands: "3"..."4"

    def before_fork = Aws.empty_connection_pools!
  end
end
