# At delivery: file what nbfilter tagged.
require ["fileinto", "mailbox"];

if header :is "X-Spam-Flag" "YES" {
  fileinto :create @JUNK@;
  stop;
}
