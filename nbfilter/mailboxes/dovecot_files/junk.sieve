# At delivery, after the user's own rules: file what nbfilter tagged in the user's Junk folder.
require ["fileinto", "mailbox", "special-use"];

if header :is "X-Spam-Flag" "YES" {
@FILE@
}
