class Invoice < ActiveRecord::Base
  self.ignored_columns += ["fence_token"]
end
