# A user moved or uploaded a message to Junk.
require ["copy", "environment", "imapsieve", "variables", "vnd.dovecot.pipe"];

# Outlook moves by uploading, but so do migrations. An upload is a correction only if it
# contradicts a verdict that nbfilter gave.
if allof (
  environment :is "imap.cause" "APPEND",
  anyof (not exists "X-Nbfilter", header :contains "X-Nbfilter" "verdict=spam")
) {
  stop;
}

if environment :matches "imap.user" "*@*" {
  pipe :copy "nbfilter-mark" ["spam", "${0}"];
} elsif environment :matches "imap.user" "*" {
  pipe :copy "nbfilter-mark" ["spam", "${0}@DOMAIN@"];
}
